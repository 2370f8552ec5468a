if not cmocka.found()
  subdir_done()
endif

simulation_dependencies = [softib_inprocess, transport, cmocka]
simulation = declare_dependency(
  link_whole: static_library(
    'simulation',
    'simulation.c',
    'traffic.c',
    dependencies: simulation_dependencies,
  ),
  dependencies: simulation_dependencies,
)

foreach name : [
  'adapters',
  'atomics',
  'chaos',
  'connect',
  'departure',
  'flow',
  'host',
  'migration',
  'repair',
  'window',
  'xrc',
]
  program = executable(name + '_test', name + '_test.c', dependencies: simulation)
  test(name, program, suite: 'unit', timeout: 300)
endforeach

test(
  'transport_threads',
  executable('threads_test', 'threads_test.c', dependencies: simulation),
  suite: ['unit', 'threads'],
  timeout: 300,
)

test(
  'wire',
  executable('wire_test', 'wire_test.c', 'fuzz.c', dependencies: [transport, cmocka]),
  suite: 'unit',
  workdir: meson.current_source_dir(),
)

# The whole sweep would take too long under the sanitizers, so they get a sample.
sweep = executable('sweep', 'sweep.c', 'scenario.c', 'fault.c', dependencies: simulation)
test('sweep-sample', sweep, args: ['pairs', '1500', '2'], suite: 'unit', timeout: 600)
# Plans that once failed, which only the sweep of all pairs would meet again.
foreach plan : ['2.1.303.7.1.330.0.0', '8.1.503.7.1.503.3.0']
  test('sweep-plan-' + plan, sweep, args: plan, suite: ['sweep', 'gate-sweep'])
endforeach
test('sweep-pairs', sweep, args: ['pairs', '10000'], suite: ['sweep', 'gate-sweep'], timeout: 900)
sweep_topologies = ['0', '1', '2', '3', '4', '5', '6', '7', '8', '9', '10', '11']
foreach topology : sweep_topologies
  # The gate has time for the two commonest hosts: two adapters, and one port.
  test(
    'sweep-singles-' + topology,
    sweep,
    args: ['singles', topology],
    suite: topology in ['1', '9'] ? ['sweep', 'gate-sweep'] : ['sweep'],
    timeout: 900,
  )
endforeach
