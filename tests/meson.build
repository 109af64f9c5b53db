subdir('sockets')
subdir('elision')
subdir('files')
subdir('unit')
subdir('bench')
subdir('fuzz')
subdir('model')
subdir('e2e/programs')

# What the tests in e2e/lock_checks.txt run.
alias_target('lock-check-programs', products, suites, file_programs)
