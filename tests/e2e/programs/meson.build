# The C programs that the end-to-end tests start. The Python ones beside them need no build.
control_client_sources = files('../../../common/base/message.c', '../../../common/base/system.c')
executable('hostile', 'hostile.c', control_client_sources, include_directories: root)
executable('hostile-pool', 'hostile_pool.c', control_client_sources, include_directories: root)
executable('locked-memory', 'locked_memory.c',
  c_args: suite_args,
  dependencies: suite_deps,
  link_with: suite_harness)
shared_module('tcp-memory', 'tcp_memory.c', name_prefix: '')
