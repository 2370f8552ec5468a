settings = {
  'PMIX_COMPONENTS': 'pmix' in ompi_libraries ? ompi_libraries['pmix']['folder'] / 'pmix' : '',
  'OPEN_MPI_SERIES': ompi_facts['series'],
}

prefix_from_bindir = '.'
foreach level : get_option('bindir').split('/')
  prefix_from_bindir = prefix_from_bindir / '..'
endforeach

# The wrapper finds the component relative to itself, so the build tree has a copy of its own.
configure_file(
  input: 'btl-verbs-mpirun.in',
  output: 'btl-verbs-mpirun',
  configuration: settings + {'COMPONENTS_FROM_HERE': '../btl/mca'},
)
install_data(
  configure_file(
    input: 'btl-verbs-mpirun.in',
    output: 'btl-verbs-mpirun.installed',
    configuration: settings + {'COMPONENTS_FROM_HERE': prefix_from_bindir / component_dir},
  ),
  rename: 'btl-verbs-mpirun',
  install_dir: get_option('bindir'),
  install_mode: 'rwxr-xr-x',
)
install_man('btl-verbs-mpirun.1')

install_data(
  configure_file(
    input: 'modulefile.in',
    output: 'modulefile',
    configuration: {
      'BINDIR': get_option('prefix') / get_option('bindir'),
      'MANDIR': get_option('prefix') / get_option('mandir'),
      'OPEN_MPI_SERIES': ompi_facts['series'],
    },
  ),
  rename: meson.project_version(),
  install_dir: get_option('datadir') / 'modulefiles/btl-verbs',
)

report_programs_dir = get_option('libexecdir') / 'btl-verbs'
configure_file(
  input: 'btl-verbs-report.in',
  output: 'btl-verbs-report',
  configuration: {
    'PROGRAMS_FROM_HERE': prefix_from_bindir / report_programs_dir,
    'VERSION': meson.project_version(),
  },
  install_dir: get_option('bindir'),
  install_mode: 'rwxr-xr-x',
)
install_man('btl-verbs-report.1')
