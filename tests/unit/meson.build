rig = static_library('rig',
  files('rig/app.c', 'rig/cores.c', 'rig/host.c', 'rig/link.c', 'rig/peer.c', 'rig/scene.c',
    'rig/sock.c', 'rig/system.c', 'rig/test.c', 'rig/tree.c', 'sim/traffic.c'),
  engine_sources, stack_sources, daemon_common_sources,
  include_directories: root,
  dependencies: [cmocka_dep, stack_deps])

test_deps = [cmocka_dep, dependency('threads')]
more_sources = {
  'parts/allow': files('../../slowpath/policy/allow.c'),
  'parts/firewall': firewall_sources + files('../../slowpath/log.c', '../../slowpath/loop.c',
    '../../slowpath/net/netlink.c'),
  'parts/firewall_module': files('../../slowpath/policy/firewall_module.c'),
  'parts/placement': files('../../slowpath/place/huge.c', '../../slowpath/place/pins.c'),
  'parts/settings': files('../../slowpath/config.c', '../../slowpath/options.c',
    '../../slowpath/policy/allow.c', '../../slowpath/units.c'),
  'parts/symbols': files('../../shim/runtime/symbols.c'),
  'parts/tune': tune_sources,
  'parts/rush': files('../../slowpath/rush.c'),
  'parts/views': files('../../shim/elide/pages.c', '../../shim/elide/views.c'),
}
more_deps = {'parts/firewall': dependency('libmnl'), 'parts/settings': dependency('inih')}
old_library = shared_library('old', 'parts/old_library.c', link_args: '-Wl,--hash-style=sysv')
unit_tests = []
foreach path : [
  'cores/hand_over',
  'cores/scaling',
  'parts/allow',
  'parts/bitset',
  'parts/bookkeeping',
  'parts/chunks',
  'parts/firewall',
  'parts/firewall_module',
  'parts/placement',
  'parts/queues',
  'parts/rush',
  'parts/settings',
  'parts/stamina',
  'parts/symbols',
  'parts/trim',
  'parts/tune',
  'parts/turns',
  'parts/views',
  'parts/wire',
  'parts/wire_run',
  'sim/bottleneck',
  'sim/limits',
  'sim/streams',
  'tcp/active_open',
  'tcp/batching',
  'tcp/closing',
  'tcp/congestion',
  'tcp/crashes',
  'tcp/defence',
  'tcp/gate',
  'tcp/hand_back',
  'tcp/isolation',
  'tcp/limits',
  'tcp/local',
  'tcp/passive_open',
  'tcp/path',
  'tcp/patrol',
  'tcp/receiving',
  'tcp/recovery',
  'tcp/sack',
  'tcp/sending',
  'tcp/shared_ports',
  'tcp/trains',
]
  program = executable(path.underscorify(), path + '.c', more_sources.get(path, []),
    include_directories: root,
    link_with: [rig, path == 'parts/symbols' ? old_library : []],
    dependencies: [test_deps, more_deps.get(path, [])])
  test(path, program, suite: 'unit', protocol: 'tap', env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'},
    timeout: 120)
  unit_tests += program
endforeach
alias_target('unit-tests', unit_tests)
