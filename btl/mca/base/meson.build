# The Open MPI to build for: its headers, and the libraries that it has loaded before it loads us.
fs = import('fs')
ompi = dependency('ompi-c', include_type: 'system')
ompi_info = ompi.get_variable('prefix') / 'bin/ompi_info'
ompi_script = [import('python').find_installation(), files('../../../scripts/lib/openmpi.py')]

answer = run_command(ompi_script, 'describe', ompi_info, check: false)
if answer.returncode() != 0
  error(answer.stderr().strip())
endif
ompi_facts = {}
foreach line : answer.stdout().strip().split('\n')
  name = line.split('=')[0]
  ompi_facts += {name: line.replace(name + '=', '')}
endforeach
add_project_arguments(
  '-DOPENMPI_MAJOR=' + ompi_facts['series'].split('.')[0],
  '-DOPENMPI_PREFIX="@0@"'.format(ompi_facts['prefix']),
  '-DOPENMPI_SYSCONFDIR="@0@"'.format(ompi_facts['sysconfdir']),
  '-DOPENMPI_LIBMPI="@0@"'.format(ompi_facts['libmpi']),
  language: 'c',
)

ompi_source = get_option('openmpi_source')
ompi_headers = ompi.partial_dependency(compile_args: true, includes: true)
if ompi_source == '' and not cc.has_header('opal_config.h', dependencies: ompi_headers)
  release = 'openmpi-@0@.tar.bz2'.format(ompi.version())
  error(
    '\n'.join(
      'the Open MPI in @0@ has no development headers. Take them from its source:'.format(ompi_facts['prefix']),
      '',
      '    curl -LO https://download.open-mpi.org/release/open-mpi/v@0@/@1@'.format(ompi_facts['series'], release),
      '    meson setup @0@ -Dopenmpi_source=$PWD/@1@'.format(meson.project_build_root(), release),
      '',
      'Any release of the series @0@ will do.'.format(ompi_facts['series']),
    ),
  )
endif

# Two copies of a library in one process share their symbols. So what pkgconf finds is taken only if
# it is the file that Open MPI loads, or if Open MPI loads none.
ompi_libraries = {}
library_cppflags = []
library_ldflags = []
foreach name, names : {
  'hwloc': {'package': 'hwloc', 'header': 'hwloc.h'},
  'event_core': {'package': 'libevent_core', 'header': 'event2/event.h'},
  'pmix': {'package': 'pmix', 'header': 'pmix.h'},
}
  if name == 'pmix' and ompi_facts['series'] == '4.1'
    continue
  endif
  loaded = ompi_facts[name]
  found = dependency(names['package'], include_type: 'system', required: loaded == '')
  folder = found.found() ? found.get_variable('libdir') : ''
  headers = found.found() ? found.get_variable('includedir') : ''
  if loaded != '' and not fs.is_samepath(folder / 'lib@0@.so'.format(name), loaded)
    folder = fs.parent(loaded)
    headers = fs.parent(folder) / 'include'
    if not fs.exists(headers / names['header']) and (name != 'pmix' or ompi_source == '')
      error(
        'Open MPI loads @0@, and pkgconf does not find that library.'.format(loaded),
        'Install its development package, or put its lib/pkgconfig in PKG_CONFIG_PATH.',
      )
    endif
    found = declare_dependency(
      compile_args: '-isystem' + headers,
      link_args: [loaded, '-Wl,-rpath,' + folder],
    )
  endif
  ompi_libraries += {name: {'dependency': found, 'folder': folder, 'headers': headers}}
  if name != 'pmix'
    library_cppflags += '-I' + headers
    library_ldflags += ['-L' + folder, '-Wl,-rpath,' + folder]
  endif
endforeach
hwloc = ompi_libraries['hwloc']['dependency']
libevent = ompi_libraries['event_core']['dependency']
if not cc.compiles(
  '#include <hwloc.h>\n_Static_assert(HWLOC_API_VERSION >= 0x20100, "");',
  dependencies: hwloc,
  name: 'hwloc 2.1 or later',
)
  error(
    'the hwloc in @0@ is too old, as 2.1 or later is needed.'.format(ompi_libraries['hwloc']['folder']),
    'Use an Open MPI that was built with a newer one.',
  )
endif

# Installed files must find these libraries with no module loaded. On installing, meson removes each
# run path that it has added itself, and the final slash tells ours from those.
library_folders = ompi_facts['prefix'] == '/usr' ? [] : [ompi.get_variable('libdir')]
foreach _, each : ompi_libraries + {'ibverbs': {'folder': ibverbs.get_variable('libdir')}}
  if not each['folder'].startswith('/usr/lib') and each['folder'] not in library_folders
    library_folders += each['folder']
  endif
endforeach
foreach folder : library_folders
  add_project_link_arguments('-Wl,-rpath,@0@/'.format(folder), language: 'c')
endforeach

component_arguments = ['-idirafter', meson.current_source_dir() / 'openmpi5']
if ompi_source != ''
  message('Making Open MPI\'s headers, which takes a minute or two the first time')
  answer = run_command(
    ompi_script,
    'headers',
    ompi_info,
    meson.project_source_root() / fs.expanduser(ompi_source),
    meson.project_build_root() / 'openmpi',
    ' '.join(library_cppflags),
    ' '.join(library_ldflags),
    check: false,
  )
  if answer.returncode() != 0
    error(answer.stderr().strip())
  endif
  # The source's PMIx serves only where the installed one has no headers.
  has_pmix_headers = 'pmix' in ompi_libraries and fs.exists(ompi_libraries['pmix']['headers'] / 'pmix.h')
  includes = []
  foreach folder : answer.stdout().strip().split('\n')
    if not (has_pmix_headers and folder.endswith('openpmix/include'))
      includes += '-isystem' + folder
    endif
  endforeach
  ompi_headers = declare_dependency(compile_args: includes)
endif

# Without libopen-pal, loading fails where libmpi was opened RTLD_LOCAL. libmpi is not needed.
open_pal = [
  ompi_headers,
  cc.find_library('open-pal', dirs: ompi.get_variable('libdir')),
  dependency('dl'),
  hwloc,
  libevent,
  'pmix' in ompi_libraries ? ompi_libraries['pmix']['dependency'] : [],
]

# The PML calls libmpi itself. Open MPI 6 has what it needs in a library of another name.
open_mpi = cc.find_library(
  ompi_facts['series'].version_compare('>=6') ? 'open_mpi' : 'mpi',
  dirs: ompi.get_variable('libdir'),
)
