softib_peer = declare_dependency(
  link_with: static_library(
    'softib-peer',
    'peer.c',
    'xrc_peer.c',
    include_directories: top_include,
    dependencies: [ibverbs, cmocka],
  ),
  include_directories: top_include,
  dependencies: [ibverbs, cmocka],
)

foreach name : ['clock', 'drivers', 'faults', 'migration', 'profiles', 'resume', 'strictness']
  test(
    'softib-' + name,
    executable(
      name + '_test',
      name + '_test.c',
      'virtual_time.c',
      dependencies: [softib_inprocess, softib_peer],
    ),
    suite: ['softib'] + (name in ['clock', 'strictness'] ? ['threads'] : []),
    timeout: 120,
  )
endforeach

foreach name : ['faults', 'objects', 'transfers']
  test(
    'softib-xrc-' + name,
    executable(
      'xrc_' + name + '_test',
      'xrc_' + name + '_test.c',
      'virtual_time.c',
      'xrc_ranks.c',
      dependencies: [softib_inprocess, softib_peer],
    ),
    suite: 'softib',
    timeout: 120,
  )
endforeach

softib_conformance = executable(
  'softib-conformance',
  'conformance.c',
  'conformance_errors.c',
  'conformance_queues.c',
  'conformance_sequence.c',
  'conformance_transfers.c',
  'real_time.c',
  dependencies: softib_peer,
  install: true,
  install_dir: report_programs_dir,
)
foreach profile : ['modern', 'roce', 'unordered']
  test(
    'softib-conformance-' + profile,
    softib,
    args: ['run', '--profile', profile, '--', softib_conformance],
    suite: 'softib',
    timeout: 120,
  )
endforeach

foreach profile : ['modern', 'roce']
  test(
    'softib-mlx5-conformance-' + profile,
    softib,
    args: ['run', '--provider', 'mlx5', '--profile', profile, '--', softib_conformance],
    suite: 'softib',
    timeout: 120,
  )
endforeach

test(
  'softib-mlx5',
  softib,
  args: [
    'run',
    '--provider',
    'mlx5',
    '--profile',
    'bond',
    '--',
    executable(
      'mlx5_test',
      'mlx5_test.c',
      'real_time.c',
      'remote.c',
      dependencies: [softib_peer, dependency('libmlx5'), dependency('dl')],
    ),
  ],
  suite: 'softib',
  timeout: 120,
)

test(
  'softib-processes',
  softib,
  args: [
    'run',
    '--',
    executable('process_test', 'process_test.c', 'real_time.c', 'remote.c', dependencies: softib_peer),
  ],
  suite: 'softib',
  timeout: 120,
)

test(
  'softib-xrc-processes',
  softib,
  args: [
    'run',
    '--',
    executable('xrc_process_test', 'xrc_process_test.c', 'real_time.c', dependencies: softib_peer),
  ],
  suite: 'softib',
  timeout: 120,
)

softib_probe = executable('probe', 'probe.c', 'real_time.c', dependencies: softib_peer)
test(
  'softib-commands',
  find_program('commands.sh'),
  args: [softib.full_path(), softib_preload.full_path(), softib_probe.full_path()],
  depends: [softib, softib_probe],
  protocol: 'tap',
  suite: 'softib',
  timeout: 300,
)

test(
  'softib-clients',
  find_program('clients.sh'),
  args: [softib.full_path(), meson.project_build_root() / 'test/mpi/programs/mpi-check'],
  depends: softib,
  protocol: 'tap',
  suite: 'softib-clients',
  is_parallel: false,
  timeout: 900,
)

benchmark(
  'softib',
  softib,
  args: [
    'run',
    '--',
    executable('softib-benchmark', 'benchmark.c', 'real_time.c', 'remote.c', dependencies: softib_peer),
  ],
  verbose: true,
)
