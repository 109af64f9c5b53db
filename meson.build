project('accel', 'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.0',
  # Hardened units, such as Debian's for Redis, load no code from /usr/local.
  default_options: ['c_std=gnu11', 'buildtype=debugoptimized', 'warning_level=2', 'prefix=/usr'])

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', '-DACCEL_VERSION="@0@"'.format(meson.project_version()),
  '-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wno-missing-field-initializers',
  language: 'c')
lock_checks = get_option('lock_checks').disable_auto_if(get_option('b_sanitize') == 'none').allowed()
if lock_checks
  add_project_arguments('-DLOCK_CHECKS=1', language: 'c')
endif
root = include_directories('.')

# Each folder lists its sources. The programs are made here, so that they land in the build's top.
subdir('common')
subdir('wlog')
subdir('ctl')
subdir('fastpath')
subdir('slowpath')
subdir('shim')

# The hot paths cross files, and rely on being inlined across them.
lto_args = get_option('b_sanitize') == 'none' ? ['-flto=auto'] : []

products = []
products += executable('accel-fastpath', fastpath_sources, engine_sources, daemon_common_sources,
  c_args: lto_args,
  link_args: lto_args,
  dependencies: [dependency('libdpdk'), dependency('threads'), dependency('numa')],
  install: true,
  install_dir: get_option('sbindir'))

products += executable('acceld', acceld_sources, stack_sources, daemon_common_sources, bpf_skeletons,
  dependencies: [stack_deps, dependency('libmnl'), dependency('libbpf'), dependency('inih'),
    dependency('numa')],
  install: true,
  install_dir: get_option('sbindir'))

products += executable('accelctl', accelctl_sources, ctl_common_sources, wlog_recovery_sources,
  dependencies: dependency('libpcap'),
  c_args: layout_args,
  install: true)

products += shared_library('accel', shim_sources, shim_common_sources, wlog_sources,
  wlog_recovery_sources,
  c_args: lto_args + shim_c_args,
  link_args: lto_args + shim_link_args,
  gnu_symbol_visibility: 'hidden',
  dependencies: dependency('dl'),
  install: true)

subdir('packaging')

cmocka_dep = dependency('cmocka', required: get_option('tests'))
if cmocka_dep.found()
  subdir('tests')
endif
