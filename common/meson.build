# What the shim links, then what accelctl links, then what the daemons link.
shim_common_sources = files(
  'abi/arena.c',
  'abi/pool_file.c',
  'base/bitset.c',
  'base/cpus.c',
  'base/message.c',
)
if lock_checks
  shim_common_sources += files('base/lock_order.c')
endif
ctl_common_sources = shim_common_sources + files(
  'abi/capture.c',
  'base/sysfs.c',
  'base/system.c',
  'base/topology.c',
  'wire/checksum.c',
  'wire/filter.c',
  'wire/gso.c',
  'wire/parse.c',
  'wire/tso.c',
  'wire/write.c',
)
daemon_common_sources = ctl_common_sources + files(
  'daemons/capture_writer.c',
  'daemons/pool_guard.c',
  'daemons/rx_allocator.c',
  'daemons/shm.c',
  'daemons/spinlock.c',
  'daemons/system.c',
)

log_sources = files('base/log.c')
