cmocka = dependency('cmocka', required: get_option('tests'))

subdir('softib')
subdir('unit')
subdir('pingpong')
subdir('transport')
subdir('mpi')
subdir('cluster')
subdir('bench')
