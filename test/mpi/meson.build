subdir('programs')
subdir('memory')

test(
  'mpi',
  find_program('run'),
  args: [meson.project_build_root()],
  suite: 'mpi',
  protocol: 'tap',
  is_parallel: false,
  timeout: 0,
)
