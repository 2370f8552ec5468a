executable(
  'speed',
  'speed.c',
  dependencies: mpi_support,
  install: true,
  install_dir: report_programs_dir,
)
executable('backlog', 'backlog.c', dependencies: mpi_support)
shared_library('turns', 'turns.c', dependencies: mpi)
executable('event-latency', 'event_latency.c', dependencies: [mpi_support, ibverbs])

test('bench-report', find_program('report_test.py'), suite: 'cost')

if cc.has_header('valgrind/callgrind.h')
  executable(
    'hostcost',
    files('hostcost.c', 'lockstep.c', 'meter.c', 'progress.c'),
    dependencies: mpi_support,
  )
  scale = executable('scale', 'scale.c', dependencies: [softib_inprocess, transport])
  test(
    'hostcost',
    find_program('guard.py'),
    args: [meson.project_build_root(), has_assertions ? meson.project_source_root() : []],
    suite: 'cost',
    verbose: true,
    is_parallel: false,
    timeout: 900,
  )
endif
