# These tests stand in for the system calls, so they do without the rig.
wlog_code = static_library('wlog', wlog_sources,
  include_directories: root,
  override_options: ['optimization=0'])
wlog_rig = static_library('wlog_rig', '../rig/test.c', wlog_recovery_sources,
  '../../../shim/runtime/page_alloc.c',
  include_directories: root,
  dependencies: cmocka_dep)

foreach name : ['checkpoints', 'direct', 'page_alloc', 'power_loss', 'stored']
  program = executable(name, name + '.c', name in ['checkpoints', 'direct'] ? [] : 'machine.c',
    c_args: '-DSAMPLES="@0@"'.format(meson.current_source_dir() / 'samples'),
    include_directories: root,
    link_whole: [wlog_rig, wlog_code],
    dependencies: test_deps)
  test('wlog/' + name, tap, args: program, suite: 'unit', protocol: 'tap', timeout: 120)
  unit_tests += program
endforeach
