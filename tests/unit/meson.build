rig = static_library('rig',
  files('rig/app.c', 'rig/host.c', 'rig/peer.c', 'rig/scene.c', 'rig/sock.c', 'rig/system.c',
    'rig/test.c'),
  engine_sources, stack_sources, daemon_common_sources,
  include_directories: root,
  dependencies: [cmocka_dep, stack_deps])

unit_tests = []
foreach path : [
  'tcp/active_open',
  'tcp/closing',
  'tcp/local',
  'tcp/passive_open',
]
  program = executable(path.underscorify(), path + '.c',
    include_directories: root,
    link_with: rig,
    dependencies: [cmocka_dep, dependency('threads')])
  test(path, program, suite: 'unit', protocol: 'tap', env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'},
    timeout: 120)
  unit_tests += program
endforeach
alias_target('unit-tests', unit_tests)
