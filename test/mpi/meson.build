subdir('programs')
subdir('memory')

if get_option('tests').disabled()
  subdir_done()
endif

configure_file(output: 'openmpi-version', command: ['echo', mpi.version()], capture: true)

mpi_runner = find_program('run')
mpi_listing = [mpi_runner, '--suites', meson.project_build_root()]
mpi_cases = run_command(mpi_listing, check: true).stdout()

# meson does not notice a new case by itself. scripts/test compares this copy with the present list.
configure_file(output: 'cases', command: mpi_listing, capture: true)

# Each case is a test, whose time the runner bounds.
foreach line : mpi_cases.strip().split('\n')
  name = line.split()[0]
  suites = line.split()[1].split(',')
  test(
    name,
    mpi_runner,
    args: ('mpi-soak' in suites ? ['--soak'] : []) + [meson.project_build_root(), name],
    suite: suites,
    timeout: 0,
  )
endforeach
