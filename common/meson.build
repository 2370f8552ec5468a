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
    'idmap.c',
    'locality.c',
    'lock.c',
    'log.c',
    'netdev.c',
    'openib.c',
    'parse.c',
    'pool.c',
    'port.c',
    'verbs/cq.c',
    'verbs/device.c',
    'verbs/direct_proof.c',
    'verbs/loopback.c',
    'verbs/post.c',
    'verbs/qp.c',
    'verbs/survey.c',
  ),
  has_direct_path ? files('direct/attach.c', 'direct/poll.c', 'direct/post.c') : [],
  c_args: has_active_speed_ex ? '-DHAVE_ACTIVE_SPEED_EX' : [],
  include_directories: top_include,
  implicit_include_directories: false, # or assert.h would hide the C library's
  dependencies: [ibverbs, mlx5, rdmacm, hwloc, threads],
  gnu_symbol_visibility: 'hidden',
)
common = declare_dependency(
  link_with: common_library,
  include_directories: top_include,
  dependencies: [ibverbs, mlx5, rdmacm, hwloc, threads],
)
stream = declare_dependency(sources: files('tcp_stream.c', 'tcp_stream_frame.c'), dependencies: [common, libevent])
