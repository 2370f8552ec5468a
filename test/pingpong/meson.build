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
