executable('locked-memory', 'locked_memory.c',
  c_args: suite_args,
  dependencies: suite_deps,
  link_with: suite_harness)
