cmocka = dependency('cmocka', required: get_option('tests'))

subdir('softib')
subdir('unit')
subdir('direct')
subdir('pingpong')
subdir('transport')
subdir('mpi')
subdir('cluster')
subdir('bench')

if cmocka.found()
  foreach topology : sweep_topologies
    test(
      'sweep-all-pairs-' + topology,
      sweep,
      args: ['all-pairs', topology],
      suite: 'all-pairs',
      timeout: 3600,
    )
  endforeach
endif

# These run only when they are asked for by their suite.
add_test_setup('usual', exclude_suites: ['mpi-soak', 'all-pairs'], is_default: true)
