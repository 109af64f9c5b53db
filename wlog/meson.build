cc.has_header('xxhash.h', required: true)
wlog_sources = files('append.c', 'batch.c', 'checkpoint.c', 'write_back.c')
wlog_recovery_sources = files('checksum.c', 'directory.c', 'files.c', 'recovery.c', 'remains.c')
