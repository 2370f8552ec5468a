cmocka = dependency('cmocka', required: get_option('tests'))

subdir('softib')
subdir('unit')
subdir('mpi')
subdir('cluster')
subdir('bench')
