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
ibverbs = dependency('libibverbs')
rdmacm = dependency('librdmacm')
libevent = dependency('libevent_core')
hwloc = dependency('hwloc', version: '>=2.0')
threads = dependency('threads')

subdir('common')
subdir('async')
subdir('btl')
subdir('scripts')
subdir('test')
