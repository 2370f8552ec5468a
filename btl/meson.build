transport_sources = files(
  'adapter.c',
  'alternate.c',
  'atomic.c',
  'buffer.c',
  'channel.c',
  'cm.c',
  'connect.c',
  'credit.c',
  'datagram.c',
  'endpoint.c',
  'goodbye.c',
  'link.c',
  'listener.c',
  'path.c',
  'path_handle.c',
  'progress.c',
  'queue_pair.c',
  'rail.c',
  'rdmacm.c',
  'receive.c',
  'receive_queue.c',
  'region.c',
  'remote.c',
  'ring.c',
  'send.c',
  'stats.c',
  'transfer.c',
  'transport.c',
  'trunk.c',
  'waiting.c',
  'wire.c',
  'xrc.c',
)
transport_library = static_library(
  'transport',
  transport_sources,
  dependencies: async,
  gnu_symbol_visibility: 'hidden',
)
transport = declare_dependency(link_with: transport_library, dependencies: async)

subdir('mca')
subdir('pingpong')
