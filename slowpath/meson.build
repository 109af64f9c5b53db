# No I/O: the tests link these too.
stack_sources = files(
  'cc/cubic.c',
  'cc/dctcp.c',
  'cc/rate.c',
  'cc/timely.c',
  'ids.c',
  'policy/accounts.c',
  'policy/limits.c',
  'scaling.c',
  'tcp/active.c',
  'tcp/adoption.c',
  'tcp/conn.c',
  'tcp/cookies.c',
  'tcp/describe.c',
  'tcp/endpoint.c',
  'tcp/established.c',
  'tcp/flow.c',
  'tcp/gate.c',
  'tcp/handback.c',
  'tcp/handshake.c',
  'tcp/info.c',
  'tcp/input.c',
  'tcp/listener.c',
  'tcp/local.c',
  'tcp/notices.c',
  'tcp/output.c',
  'tcp/passive.c',
  'tcp/path.c',
  'tcp/patrol.c',
  'tcp/ports.c',
  'tcp/send_timer.c',
  'tcp/relief.c',
  'tcp/spares.c',
  'tcp/stack.c',
  'tcp/time_wait.c',
  'tcp/trim.c',
  'tcp/tuning.c',
  'timer.c',
)
stack_deps = [dependency('libsodium'), cc.find_library('m')]

firewall_sources = files(
  'net/nfnetlink.c',
  'policy/firewall.c',
  'policy/firewall_iptables.c',
  'policy/firewall_module.c',
  'policy/firewall_nftables.c',
)
# All that concerns the kernel's packet filters.
admission_sources = firewall_sources + files(
  'net/conntrack.c',
  'policy/admission.c',
  'policy/allow.c',
  'policy/cgroup.c',
  'policy/cgroup_paths.c',
)

acceld_sources = admission_sources + files(
  'closer.c',
  'config.c',
  'control/captures.c',
  'control/departure.c',
  'control/disposal.c',
  'control/intake.c',
  'control/listing.c',
  'control/pools.c',
  'control/registry.c',
  'control/rejoin.c',
  'control/requests.c',
  'control/server.c',
  'control/shares.c',
  'control/sockets.c',
  'control/thinning.c',
  'control/trimmer.c',
  'host.c',
  'io.c',
  'log.c',
  'loop.c',
  'main.c',
  'net/diag.c',
  'net/inject.c',
  'net/netlink.c',
  'net/repair.c',
  'net/routes.c',
  'net/sysctl_reader.c',
  'net/tap.c',
  'net/xdp.c',
  'options.c',
  'place/huge.c',
  'place/pins.c',
  'place/place.c',
  'reload.c',
  'rush.c',
  'supervisor.c',
  'units.c',
  'watchdog.c',
)

tune_sources = files('ctl/advice.c', 'ctl/survey.c', 'ctl/tasks.c', 'ctl/text.c', 'ctl/tune.c',
  'ctl/names.c', 'log.c')
report_sources = files('ctl/ask.c', 'ctl/command.c', 'ctl/connections.c', 'ctl/figures.c',
  'ctl/listing.c', 'ctl/metrics.c', 'ctl/programs.c', 'ctl/table.c', 'ctl/top.c')
accelctl_sources = tune_sources + report_sources + files(
  'ctl/binary.c',
  'ctl/capture.c',
  'ctl/doctor/doctor.c',
  'ctl/doctor/host.c',
  'ctl/doctor/properties.c',
  'ctl/doctor/sandbox.c',
  'ctl/doctor/unit.c',
  'ctl/drain.c',
  'ctl/main.c',
  'ctl/recover.c',
  'ctl/run.c',
  'ctl/shim_path.c',
  'ctl/stats.c',
  'ctl/status.c',
  'ctl/tune_command.c',
)

# Where accelctl looks for the other parts of an installation.
layout_args = []
foreach name, folder : {'BINDIR': get_option('bindir'), 'LIBDIR': get_option('libdir'),
    'DATADIR': get_option('datadir') / 'accel'}
  layout_args += '-DACCEL_@0@="@1@"'.format(name, get_option('prefix') / folder)
endforeach

# clang does not search the host's asm/ headers when it compiles for BPF.
multiarch = run_command(cc.cmd_array(), '-print-multiarch', check: false).stdout().strip()
steer_object = custom_target('steer.bpf.o',
  input: 'net/steer.bpf.c',
  output: 'steer.bpf.o',
  depend_files: 'net/steer.h',
  command: [find_program('clang'), '-target', 'bpf', '-O2', '-g', '-Wall', '-Werror',
    '-I', meson.project_source_root(), '-idirafter', '/usr/include' / multiarch,
    '-c', '@INPUT@', '-o', '@OUTPUT@'])

# The object's bytes as a C initialiser.
steer_header = custom_target('steer.bpf.inc',
  input: steer_object,
  output: 'steer.bpf.inc',
  command: ['sh', '-c', 'od -An -v -tu1 "$0" | sed "s/[0-9][0-9]*/&,/g"', '@INPUT@'],
  capture: true)
