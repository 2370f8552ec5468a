common_library = static_library(
  'common',
  files('idmap.c'),
  include_directories: top_include,
  dependencies: [ibverbs, hwloc, threads],
  gnu_symbol_visibility: 'hidden',
)
common = declare_dependency(
  link_with: common_library,
  include_directories: top_include,
  dependencies: [ibverbs, hwloc, threads],
)
stream = declare_dependency(sources: files('stream.c', 'stream_frame.c'), dependencies: [common, libevent])
