has_active_speed_ex = meson.get_compiler('c').has_member(
  'struct ibv_port_attr',
  'active_speed_ex',
  prefix: '#include <infiniband/verbs.h>',
  dependencies: ibverbs,
)
common_library = static_library(
  'common',
  files(
    'codec.c',
    'config.c',
    'device.c',
    'idmap.c',
    'locality.c',
    'log.c',
    'loopback.c',
    'netdev.c',
    'openib.c',
    'parse.c',
    'pool.c',
    'port.c',
    'qp.c',
    'survey.c',
  ),
  c_args: has_active_speed_ex ? '-DHAVE_ACTIVE_SPEED_EX' : [],
  include_directories: top_include,
  implicit_include_directories: false, # or assert.h would hide the C library's
  dependencies: [ibverbs, rdmacm, hwloc, threads],
  gnu_symbol_visibility: 'hidden',
)
common = declare_dependency(
  link_with: common_library,
  include_directories: top_include,
  dependencies: [ibverbs, rdmacm, hwloc, threads],
)
stream = declare_dependency(sources: files('tcp_stream.c', 'tcp_stream_frame.c'), dependencies: [common, libevent])
