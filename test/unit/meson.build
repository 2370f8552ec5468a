if not cmocka.found()
  subdir_done()
endif

unit_tests = {
  'async_base': {'sources': ['virtual_clock.c']},
  'async_device': {},
  'async_threads': {'suites': ['threads']},
  'config': {},
  'header': {'sources': lean_plain_sources},
  'idmap': {'suites': ['threads']},
  'lock': {'suites': ['threads']},
  'match': {'sources': lean_plain_sources},
  'parse': {},
  'pool': {},
  'stream': {'sources': ['virtual_clock.c'], 'dependencies': [stream]},
  'stream_frame': {'sources': ['stream_fuzz.c'], 'dependencies': [stream]},
}
foreach name, extra : unit_tests
  program = executable(
    name + '_test',
    [name + '_test.c', extra.get('sources', [])],
    dependencies: [async, cmocka, extra.get('dependencies', [])],
  )
  test(
    name,
    program,
    suite: ['unit'] + extra.get('suites', []),
    workdir: meson.current_source_dir(),
    timeout: 120,
  )
endforeach

# test/pingpong runs this on the cluster, to share a boot.
async_real_events = executable('async_real_events', 'async_real_events.c', dependencies: [async, cmocka])

unit_mpi = dependency('ompi-c', required: false)
if unit_mpi.found()
  executable('async_cost', 'async_cost.c', dependencies: [async, unit_mpi, dependency('dl')])
endif
