mpi = dependency('ompi-c')

mpi_support = declare_dependency(
  link_with: static_library(
    'mpi-support',
    files('support.c', 'window.c'),
    include_directories: top_include,
    dependencies: mpi,
  ),
  include_directories: [top_include, include_directories('.')],
  dependencies: [mpi, threads, dependency('dl')],
)

mpi_sources = {
  'mpi-check': files(
    'absence.c',
    'accumulates.c',
    'atomics.c',
    'collectives.c',
    'locks.c',
    'matching.c',
    'memory.c',
    'messages.c',
    'modes.c',
    'mpi_check.c',
    'payload.c',
    'requests.c',
    'resources.c',
    'threads.c',
    'windows.c',
  ),
  'departures': files('departures.c'),
  'remedies': files('remedies.c'),
  'site': files('site.c'),
  'spawn': files('spawn.c'),
  'traffic': files('load.c', 'traffic.c'),
}
if mpi.version().version_compare('>=5')
  mpi_sources += {
    'deaf': files('deaf.c'),
    'deaths': files('deaths.c'),
    'sessions': files('sessions.c'),
    'ulfm': files('ulfm.c'),
  }
endif

foreach name, sources : mpi_sources
  executable(
    name,
    sources,
    dependencies: mpi_support,
    install: name == 'mpi-check',
    install_dir: report_programs_dir,
  )
endforeach
executable('meets-failure', 'meets_failure.c', dependencies: [mpi_support, ibverbs])
shared_module(
  'other-host',
  'other_host.c',
  c_args: component_arguments,
  dependencies: open_pal,
  name_prefix: '',
)
