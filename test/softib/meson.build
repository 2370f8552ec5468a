softib_model_sources = files(
  'connectx/cqe.c',
  'connectx/doorbell.c',
  'connectx/receive_wqe.c',
  'connectx/send_wqe.c',
  'model/arena.c',
  'model/call.c',
  'model/chaos.c',
  'model/cq.c',
  'model/datagram.c',
  'model/driver.c',
  'model/event.c',
  'model/fabric.c',
  'model/fault.c',
  'model/memory.c',
  'model/modify.c',
  'model/object.c',
  'model/path.c',
  'model/profile.c',
  'model/qp.c',
  'model/receive.c',
  'model/requester.c',
  'model/responder.c',
  'model/send.c',
  'model/span.c',
  'model/task.c',
  'model/xrc.c',
)
softib_verbs_sources = files(
  'verbs/address.c',
  'verbs/cq.c',
  'verbs/device.c',
  'verbs/event.c',
  'verbs/handle.c',
  'verbs/memory.c',
  'verbs/post.c',
  'verbs/qp.c',
  'verbs/query.c',
  'verbs/shared_qp.c',
  'verbs/srq.c',
  'verbs/unsupported.c',
  'verbs/xrcd.c',
)
softib_dependencies = [ibverbs.partial_dependency(compile_args: true), threads]

# The preloaded library enters programs that have no sanitizer runtime, so it has none either.
softib_unsanitized = ['-fno-sanitize=all']

# Compiled only once, as clang-tidy 14 loses track of va_start() when it reads a file again.
softib_report = static_library(
  'softib-report',
  'model/report.c',
  c_args: softib_unsanitized,
  include_directories: top_include,
  dependencies: softib_dependencies,
  gnu_symbol_visibility: 'hidden',
  pic: true,
)
softib_model = static_library(
  'softib-model',
  softib_model_sources,
  'control.c',
  link_whole: softib_report,
  c_args: softib_unsanitized,
  include_directories: top_include,
  dependencies: softib_dependencies,
  gnu_symbol_visibility: 'hidden',
  pic: true,
)

# What the two preloaded libraries have in common.
softib_client = static_library(
  'softib-client',
  softib_verbs_sources,
  'preload/files.c',
  'preload/pages.c',
  'preload/site.c',
  c_args: softib_unsanitized,
  include_directories: top_include,
  dependencies: softib_dependencies,
  gnu_symbol_visibility: 'hidden',
  pic: true,
)
softib_library_directory = '..' / 'lib' / 'softib'
softib_link_args = softib_unsanitized + ['-Wl,-Bsymbolic', '-Wl,-z,now']
softib_preload_options = {
  'c_args': softib_unsanitized,
  'link_whole': softib_client,
  'link_with': softib_model,
  'include_directories': top_include,
  'dependencies': softib_dependencies,
  'gnu_symbol_visibility': 'hidden',
  'install': true,
  'install_dir': get_option('bindir') / softib_library_directory,
}
softib_preload = shared_library(
  'softib',
  'preload/paths.c',
  link_args: softib_link_args,
  kwargs: softib_preload_options,
)
softib_mlx5_preload = shared_library(
  'softib-mlx5',
  'mlx5/cq_commands.c',
  'mlx5/device_commands.c',
  'mlx5/dispatch.c',
  'mlx5/files.c',
  'mlx5/libc.c',
  'mlx5/objects.c',
  'mlx5/qp_commands.c',
  'mlx5/srq_commands.c',
  'mlx5/sysfs.c',
  link_args: softib_link_args + [
    '-Wl,--version-script=' + meson.current_source_dir() / 'mlx5/exports.map',
  ],
  link_depends: 'mlx5/exports.map',
  kwargs: softib_preload_options,
)

softib = executable(
  'softib',
  'command/hosts.c',
  'command/inside.c',
  'command/main.c',
  'command/run.c',
  'command/supervisor.c',
  'command/sysfs.c',
  c_args: softib_unsanitized + [
    '-DLIBRARY_NAME="libsoftib.so"',
    '-DMLX5_LIBRARY_NAME="libsoftib-mlx5.so"',
    '-DINSTALLED_LIBRARY_DIRECTORY="@0@"'.format(softib_library_directory),
  ],
  link_args: softib_unsanitized,
  link_with: softib_model,
  link_depends: [softib_preload, softib_mlx5_preload],
  include_directories: top_include,
  dependencies: softib_dependencies,
  install: true,
)

install_man('softib.1')

# Shared, so that the model's names cannot meet those of the code under test.
softib_inprocess = declare_dependency(
  link_with: shared_library(
    'softib-inprocess',
    softib_model_sources,
    softib_verbs_sources,
    'inprocess.c',
    link_whole: softib_report,
    include_directories: top_include,
    dependencies: softib_dependencies,
    gnu_symbol_visibility: 'hidden',
  ),
  include_directories: top_include,
  dependencies: [ibverbs, threads],
)

if cmocka.found()
  subdir('tests')
endif
