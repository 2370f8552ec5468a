cmocka = dependency('cmocka', required: get_option('tests'))

subdir('softib')
subdir('unit')
subdir('pingpong')
subdir('mpi')
subdir('cluster')
subdir('bench')
