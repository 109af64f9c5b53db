# Every copy and allocation in these programs must be a real call.
elision_args = suite_args + ['-fno-builtin']

# The socket suite's runner takes this suite's groups from the header that comes first.
suites += executable(
  'elision-suite',
  files(
    '../sockets/harness/main.c',
    '../sockets/harness/runner.c',
    'cases/blocking.c',
    'cases/children.c',
    'cases/chunks.c',
    'cases/confinement.c',
    'cases/crashes.c',
    'cases/files.c',
    'cases/footprint.c',
    'cases/foreign.c',
    'cases/inspection.c',
    'cases/limits.c',
    'cases/mappings.c',
    'cases/overlaps.c',
    'cases/policy.c',
    'cases/protection.c',
    'cases/races.c',
    'cases/stacks.c',
    'cases/transfers.c',
    'cases/windows.c',
    'cases/wipes.c',
    'harness/calls.c',
    'harness/core.c',
    'harness/lazy.c',
    'harness/process.c',
    'harness/secret.c',
  ),
  c_args: elision_args + ['-include', meson.current_source_dir() / 'suite.h'],
  # Binding a function at its first call takes more stack than some cases leave.
  link_args: '-Wl,-z,now',
  dependencies: suite_deps,
  link_with: suite_harness,
)

model = static_library(
  'elision-model',
  files(
    'harness/calls.c',
    'model/copies.c',
    'model/main.c',
    'model/memory.c',
    'model/transfers.c',
    'model/watch.c',
    'model/world.c',
  ),
  c_args: elision_args,
  dependencies: suite_deps,
)

# With the third, no hook sees a malloc() or a free().
allocators = {
  'glibc': [],
  'shared-jemalloc': cc.find_library('jemalloc', required: false, disabler: true),
  'static-jemalloc': [
    cc.find_library('jemalloc_pic', static: true, required: false, disabler: true),
    cc.find_library('m'),
  ],
}
foreach name, allocator : allocators
  program = executable(
    'elision-model-' + name,
    dependencies: [allocator, suite_deps, dependency('dl')],
    link_whole: model,
    link_with: suite_harness,
  )
  if not is_disabler(program)
    suites += program
  endif
endforeach
alias_target('suites', suites)
