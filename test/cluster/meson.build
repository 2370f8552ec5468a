test(
  'cluster',
  find_program('run'),
  args: [meson.project_build_root()],
  suite: 'cluster',
  protocol: 'tap',
  is_parallel: false,
  timeout: 0,
)
