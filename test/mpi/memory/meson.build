# A library in a namespace of its own would bring a second copy of a sanitizer's runtime.
memory_plugin = shared_module(
  'plugin',
  'plugin.c',
  include_directories: top_include,
  name_prefix: '',
  c_args: '-fno-sanitize=all',
  link_args: '-fno-sanitize=all',
)
memory_ways = declare_dependency(
  link_with: static_library(
    'memory-ways',
    'ways.c',
    c_args: '-DPLUGIN_PATH="@0@"'.format(memory_plugin.full_path()),
    include_directories: top_include,
  ),
  dependencies: dependency('dl'),
)

foreach name : ['device', 'lifetime', 'scale']
  executable(name, name + '.c', dependencies: mpi_support)
endforeach
executable('stale', 'stale.c', dependencies: [mpi_support, memory_ways], link_depends: memory_plugin)

# Empty for Open MPI 4.1, which has no accelerators.
shared_module(
  'mca_accelerator_fake',
  'fake_accelerator.c',
  name_prefix: '',
  c_args: component_arguments,
  include_directories: top_include,
  dependencies: open_pal,
)

memory_cache = declare_dependency(
  link_with: static_library('memory-cache', cache_sources, include_directories: top_include),
  include_directories: top_include,
  dependencies: [threads, dependency('dl')],
)
benchmark(
  'cache',
  executable('cache-benchmark', 'cache_benchmark.c', dependencies: memory_cache),
  verbose: true,
)

if cmocka.found()
  test(
    'cache',
    executable(
      'cache_test',
      'cache_test.c',
      dependencies: [memory_cache, cmocka],
      link_args: ['-Wl,--wrap=malloc', '-Wl,--wrap=free'],
    ),
    suite: ['unit', 'threads'],
    timeout: 120,
  )
  test(
    'mappings',
    executable('mappings_test', 'mappings_test.c', dependencies: [memory_cache, cmocka]),
    suite: 'unit',
    timeout: 120,
  )
  test(
    'softib-stale',
    softib,
    args: [
      'run',
      '--',
      executable(
        'softib_test',
        'softib_test.c',
        '../../softib/tests/real_time.c',
        dependencies: [softib_peer, memory_ways],
        link_depends: memory_plugin,
      ),
    ],
    suite: 'softib',
    timeout: 120,
  )
endif
