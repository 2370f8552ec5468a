memory_sources = files('hooks.c', 'rcache.c')
