file_programs = [
  executable(
    'file-calls',
    files(
      '../sockets/harness/raw.c',
      'descriptors.c',
      'main.c',
      'metadata.c',
      'processes.c',
      'transfers.c',
      'unseen.c',
      'world.c',
    ),
    c_args: elision_args,
    dependencies: dependency('threads'),
  ),
  executable('kill-at', 'kill_at.c'),
]
alias_target('file-programs', file_programs)
