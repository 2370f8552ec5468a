if not cmocka.found() or not has_direct_path
  subdir_done()
endif

foreach name : ['equivalence', 'loopback']
  program = executable(name + '_test', name + '_test.c', 'device.c', dependencies: [common, cmocka])
  foreach profile : ['modern', 'roce']
    test(
      'direct-@0@-@1@'.format(name, profile),
      softib,
      args: ['run', '--provider', 'mlx5', '--profile', profile, '--', program],
      suite: 'softib',
      timeout: 120,
    )
  endforeach
endforeach
