shim_common_sources = files('arena.c', 'bitset.c', 'cpus.c', 'message.c', 'pool_file.c')
daemon_common_sources = shim_common_sources + files('capture.c', 'checksum.c', 'core.c', 'filter.c',
  'ledger.c', 'lock.c', 'pool_guard.c', 'sysfs.c', 'system.c', 'topology.c', 'wire_parse.c',
  'wire_run.c', 'wire_train.c', 'wire_write.c')

cc.has_header('xxhash.h', required: true)
wlog_sources = files('wlog/append.c', 'wlog/batch.c', 'wlog/checkpoint.c', 'wlog/digest.c')
wlog_recovery_sources = files('wlog/checksum.c', 'wlog/directory.c', 'wlog/files.c',
  'wlog/recovery.c', 'wlog/remains.c')
