prefix = get_option('prefix')
datadir = prefix / get_option('datadir') / 'accel'

# acceld reads /etc unless told otherwise. An installation in a private folder must not write there.
is_system = prefix in ['/usr', '/usr/local']
config_file = (is_system ? '/etc' : prefix / get_option('sysconfdir')) / 'accel/accel.conf'
acceld_command = prefix / get_option('sbindir') / 'acceld'
if config_file != '/etc/accel/accel.conf'
  acceld_command += ' --config ' + config_file
endif

configure_file(input: 'accel.service.in',
  output: 'accel.service',
  configuration: {'acceld': acceld_command},
  install_dir: 'lib/systemd/system')

# Debian's unit for Redis runs code only from /usr/lib.
libdir = prefix / get_option('libdir')
configure_file(input: 'redis-server.conf.in',
  output: 'redis-server.conf',
  configuration: {
    'datadir': datadir,
    'shim': libdir / 'libaccel.so',
    'exec_paths': (libdir + '/').startswith('/usr/lib/') ? '' : 'ExecPaths=' + libdir,
  },
  install_dir: datadir)

install_data('accel.conf', install_dir: datadir)
install_data('accel.sysusers', rename: 'accel.conf', install_dir: 'lib/sysusers.d')
install_data('completion.bash', 'completion.bash',
  rename: ['accelctl', 'acceld'],
  install_dir: get_option('datadir') / 'bash-completion/completions')
install_man('man/accel-fastpath.8', 'man/accel.7', 'man/accel.conf.5', 'man/accelctl.1',
  'man/acceld.8')

meson.add_install_script('finish-install.sh', files('accel.conf'), config_file,
  is_system ? 'system' : 'private')
