# Without libFuzzer the targets are still built, to replay inputs.
fuzz_harness = static_library('fuzz_harness',
  files('harness/bystander.c', 'harness/honest.c', 'harness/input.c', 'harness/invariants.c',
    'harness/packet.c', 'harness/remote.c', 'harness/trouble.c', 'harness/well_formed.c',
    'harness/world.c'),
  include_directories: root)
fuzz_runner = files('harness/runner.c')
fuzz_link_args = ['-Wl,--wrap=calloc,--wrap=free']
if get_option('fuzz')
  fuzz_link_args += '-fsanitize=fuzzer'
else
  fuzz_runner += files('harness/replay.c')
endif

control_server = []
foreach path : ['control/captures', 'control/children',
  'control/listing', 'control/statistics', 'control/pools',
  'control/disposal', 'control/intake', 'policy/fd_quota', 'net/diag', 'net/interfaces',
  'control/drain', 'control/rejoin', 'control/requests', 'control/gradual_drain',
  'control/registry', 'control/server', 'control/sockets', 'daemon', 'io', 'net/netns',
  'util/linger', 'util/memfd', 'util/service_manager', 'util/sockets', '../common/base/log',
  'util/loop', 'util/netlink', 'net/repair', 'net/routes', 'place/huge', 'place/pins', 'place/place']
  control_server += meson.project_source_root() / 'slowpath' / path + '.c'
endforeach

hooked_ring = static_library('hooked_ring', meson.project_source_root() / 'shim/ring/ring.c',
  c_args: ['-include', meson.current_source_dir() / 'ring/accesses.h'],
  include_directories: root)

fuzz_targets = []
foreach name, sources : {
  'arena': files('arena/main.c', 'arena/scribbler.c'),
  'control': files('control/clients.c', 'control/daemon.c', 'control/descriptors.c',
    'control/main.c', 'control/members.c', 'control/namespace.c', 'control/traffic.c') + files(control_server) +
    admission_sources + direct_sources + takeover_sources + bpf_skeletons,
  'packets': files('packets/main.c', 'packets/program.c', 'packets/segments.c'),
  'ring': files('ring/main.c'),
}
  program = executable('fuzz_' + name, sources, fuzz_runner,
    include_directories: [root, include_directories('../../slowpath')],
    link_args: fuzz_link_args,
    link_with: [fuzz_harness, name == 'ring' ? hooked_ring : rig],
    dependencies: [test_deps, dependency('libbpf'), dependency('libmnl'), dependency('numa')])
  if get_option('fuzz')
    test(name, find_program('run.sh'), args: [program.full_path(), '-seed=1', '-runs=2000'],
      depends: program, suite: 'fuzz', timeout: 300)
  endif
  fuzz_targets += program
endforeach
alias_target('fuzz-targets', fuzz_targets)
