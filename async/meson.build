async_library = static_library(
  'async',
  files('apm.c', 'base.c', 'device.c', 'handler.c'),
  dependencies: [common, libevent],
  gnu_symbol_visibility: 'hidden',
)
async = declare_dependency(link_with: async_library, dependencies: [common, libevent])
