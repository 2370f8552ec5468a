# These know nothing of Open MPI, and have unit tests.
cache_sources = files('cache.c', 'intervals.c', 'mappings.c')
memory_sources = cache_sources + files('device.c', 'hooks.c', 'patches.c', 'rcache.c')
