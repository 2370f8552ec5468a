# Like softib, it enters programs that have no sanitizer runtime.
pingpong_faults = shared_library(
  'faults',
  'faults.c',
  c_args: softib_unsanitized,
  link_args: softib_unsanitized,
  dependencies: [ibverbs.partial_dependency(compile_args: true), dependency('dl')],
)
pingpong_python = find_program('python3')
pingpong_environment = ['BUILD=' + meson.project_build_root(), 'PYTHONDONTWRITEBYTECODE=1']

foreach name : ['usage', 'diagnosis', 'peer']
  test(
    'pingpong-' + name,
    pingpong_python,
    args: files(name + '_test.py'),
    env: pingpong_environment,
    depends: [pingpong, pingpong_faults, softib],
    suite: 'pingpong',
    timeout: 600,
  )
endforeach

if not cmocka.found()
  subdir_done()
endif
foreach version, choice : {
  '6.1': ['linux-image-amd64', 'Kernel', 'Faults'],
  '6.12': ['linux-image-6.12-amd64', 'Kernel'],
}
  test(
    'pingpong-cluster-' + version,
    find_program(meson.project_source_root() / 'scripts' / 'cluster'),
    args: [
      ['-k', choice[0], '-t', '600'],
      ['-s', meson.project_source_root(), '-w', meson.project_build_root()],
      ['env', pingpong_environment, 'python3', meson.current_source_dir() / 'cluster_test.py'],
      choice[1],
      choice.get(2, []),
    ],
    depends: [pingpong, async_real_events],
    suite: ['cluster', 'soft-roce'],
    is_parallel: false,
    timeout: 900,
  )
endforeach
