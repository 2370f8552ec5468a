# The commands for running a cluster: one Python package, and a starter for each.
admin_package_dir = get_option('datadir') / 'btl-verbs'
install_subdir('btl_verbs', install_dir: admin_package_dir, exclude_directories: '__pycache__')

admin_prefix_from_bindir = '.'
foreach level : get_option('bindir').split('/')
  admin_prefix_from_bindir = admin_prefix_from_bindir / '..'
endforeach

foreach command : ['status', 'sweep', 'drain']
  name = 'btl-verbs-' + command
  both = {'COMMAND': command, 'VERSION': meson.project_version()}
  configure_file(
    input: 'command.in',
    output: name,
    configuration: both + {
      'PACKAGE_FROM_HERE': meson.current_source_dir(),
      'MPIRUN_FROM_HERE': '../../scripts/btl-verbs-mpirun',
      'PINGPONG_FROM_HERE': '../pingpong/btl-verbs-pingpong',
    },
  )
  install_data(
    configure_file(
      input: 'command.in',
      output: name + '.installed',
      configuration: both + {
        'PACKAGE_FROM_HERE': admin_prefix_from_bindir / admin_package_dir,
        'MPIRUN_FROM_HERE': 'btl-verbs-mpirun',
        'PINGPONG_FROM_HERE': 'btl-verbs-pingpong',
      },
    ),
    rename: name,
    install_dir: get_option('bindir'),
    install_mode: 'rwxr-xr-x',
  )
  install_man(name + '.1')
endforeach
