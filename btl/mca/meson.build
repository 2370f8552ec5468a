subdir('memory')
subdir('pml')

component_dir = get_option('libdir') / 'btl-verbs'
component = shared_module(
  'mca_btl_verbs',
  files(
    'base/host.c',
    'base/report.c',
    'base/runtime_4.c',
    'base/runtime_5.c',
    'base/state.c',
    'component.c',
    'messages.c',
    'modex.c',
    'module.c',
    'parameters.c',
    'preconnect.c',
    'pvars.c',
    'rdma.c',
    'readdress.c',
    'required.c',
    'rivals.c',
    'variables.c',
    'workarounds/dynamic_window.c',
    'workarounds/nested_wait.c',
    'workarounds/pmix_lookup.c',
    'workarounds/single_host.c',
    'workarounds/ulfm.c',
    'workarounds/unfair_lock.c',
  ),
  memory_sources,
  name_prefix: '',
  c_args: component_arguments,
  dependencies: [transport, open_pal],
  gnu_symbol_visibility: 'hidden',
  link_args: [
    '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
    '-Wl,-z,now',
    # The runtime may answer a lookup after Open MPI has closed the component.
    '-Wl,-z,nodelete',
    get_option('b_sanitize') == 'none' ? '-Wl,-z,defs' : [],
  ],
  link_depends: 'exports.map',
  install: true,
  install_dir: component_dir,
)

# It lies beside the BTL, in the build too, since one component path must find both.
shared_module(
  'mca_pml_lean',
  'base/host.c',
  lean_sources,
  name_prefix: '',
  c_args: [component_arguments, '-fno-plt'],
  dependencies: [common, open_pal, open_mpi],
  gnu_symbol_visibility: 'hidden',
  link_args: [
    '-Wl,--version-script=' + meson.current_source_dir() / 'pml/exports.map',
    # The BTLs keep its callbacks until they are closed themselves.
    '-Wl,-z,nodelete',
    get_option('b_sanitize') == 'none' ? '-Wl,-z,defs' : [],
  ],
  link_depends: 'pml/exports.map',
  install: true,
  install_dir: component_dir,
)
install_man('btl_verbs.7')
