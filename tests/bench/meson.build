# Copies and allocations must be calls that a shim can see, whatever the compiler knows of them.
bench_args = ['-fno-builtin', '-U_FORTIFY_SOURCE']

echo_server = executable(
  'echo-server',
  files('echo_server.c', 'tool.c'),
  c_args: bench_args,
  include_directories: root,
)
load_client = executable(
  'load-client',
  files('exchange.c', 'histogram.c', 'load.c', 'load_client.c', 'payloads.c', 'tool.c'),
  dependencies: cc.find_library('m'),
  include_directories: root,
)

bench_programs = [
  echo_server,
  load_client,
  executable('bursts', files('bursts.c', 'tool.c'), include_directories: root),
  executable('chores', files('chores.c', 'tool.c'), c_args: bench_args, include_directories: root),
  # The engine is compiled again, to be inlined as in accel-fastpath. The rig has the rest.
  executable(
    'fastpath-alone',
    files('fastpath_alone.c', 'memory_port.c', 'tool.c'),
    engine_sources,
    daemon_common_sources,
    c_args: lto_args,
    link_args: lto_args,
    link_with: rig,
    dependencies: cmocka_dep,
    include_directories: root,
  ),
]

alias_target('bench-programs', bench_programs)
# What tests/small_vm/ puts into its guest.
alias_target('small-guest-programs', products, echo_server, load_client)
