project(
  'btl-verbs',
  'c',
  version: '0.1.0',
  license: 'BSD-3-Clause',
  meson_version: '>=1.0.0',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DPROJECT_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments('-Wshadow', '-Wmissing-prototypes', '-Wstrict-prototypes'),
  language: 'c',
)

assertions = get_option('assertions')
has_assertions = assertions.enabled() or (assertions.auto() and get_option('tests').enabled())
if has_assertions
  add_project_arguments('-DWITH_ASSERTIONS', language: 'c')
endif

top_include = include_directories('.')
threads = dependency('threads')

# The third number of libibverbs's version is the release of rdma-core.
ibverbs = dependency('libibverbs', include_type: 'system')
rdmacm = dependency('librdmacm', include_type: 'system')
if ibverbs.version().split('.')[2].to_int() < 36
  error(
    'this is rdma-core @0@, and 36 or later is needed.'.format(ibverbs.version().split('.')[2]),
    'Install a newer one, and put its lib/pkgconfig in PKG_CONFIG_PATH.',
  )
endif

# The direct path has barriers only for x86-64.
mlx5 = dependency('libmlx5', include_type: 'system', required: get_option('mlx5'))
has_direct_path = mlx5.found() and host_machine.cpu_family() == 'x86_64'
add_project_arguments(
  mlx5.found() ? '-DWITH_MLX5' : [],
  has_direct_path ? '-DWITH_DIRECT' : [],
  language: 'c',
)

# Finds Open MPI, and with it hwloc and libevent.
subdir('btl/mca/base')

subdir('common')
subdir('async')
subdir('btl')
subdir('scripts')
subdir('test')
