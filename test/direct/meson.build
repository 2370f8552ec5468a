if not cmocka.found() or not has_direct_path
  subdir_done()
endif

# softib's RoCE adapter has no XRC.
foreach name, profiles : {'equivalence': ['modern'], 'loopback': ['modern', 'roce']}
  program = executable(name + '_test', name + '_test.c', 'device.c', dependencies: [common, cmocka])
  foreach profile : profiles
    test(
      'direct-@0@-@1@'.format(name, profile),
      softib,
      args: ['run', '--provider', 'mlx5', '--profile', profile, '--', program],
      # softib keeps its handles of queues whose device is closed under them, as that test does.
      env: name == 'equivalence' ? {'ASAN_OPTIONS': 'detect_leaks=0'} : {},
      suite: 'softib',
      timeout: 120,
    )
  endforeach
endforeach
