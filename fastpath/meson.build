# No I/O and no DPDK: the tests link these too.
engine_sources = files(
  'engine.c',
  'notices.c',
  'prefetch.c',
  'receive.c',
  'tcp/gaps.c',
  'tcp/input.c',
  'tcp/local.c',
  'tcp/output.c',
  'tcp/pacing.c',
  'tcp/recovery.c',
  'tcp/recvq.c',
  'tcp/scoreboard.c',
  'tcp/segment.c',
  'tcp/sendq.c',
  'tcp/train.c',
  'tcp/visit.c',
  'tcp/window.c',
  'wheel.c',
)

fastpath_sources = files(
  'idle.c',
  'link.c',
  'main.c',
  'port/burst.c',
  'port/eal.c',
  'port/memory.c',
  'port/packet.c',
  'port/setup.c',
)
