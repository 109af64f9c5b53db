# The cases pass bad arguments on purpose, and must reach the functions that they name.
suite_args = ['-D_GNU_SOURCE', '-U_FORTIFY_SOURCE']
suite_deps = [cmocka_dep, dependency('threads')]

suite_harness = static_library(
  'suite-harness',
  files(
    'harness/checks.c',
    'harness/child.c',
    'harness/escape.c',
    'harness/fixture.c',
    'harness/raw.c',
    'harness/settings.c',
    'harness/stream.c',
    'harness/task.c',
    'harness/watch.c',
  ),
  c_args: suite_args,
  dependencies: suite_deps,
)

suites = []
suites += executable(
  'socket-suite',
  files(
    'cases/accept.c',
    'cases/cancel.c',
    'cases/closing.c',
    'cases/connect.c',
    'cases/descriptors.c',
    'cases/epoll.c',
    'cases/epoll_ctl.c',
    'cases/epoll_order.c',
    'cases/errno_kept.c',
    'cases/fork.c',
    'cases/handback_exec.c',
    'cases/handback_listeners.c',
    'cases/handback_routes.c',
    'cases/handback_states.c',
    'cases/handback_traffic.c',
    'cases/handback_waits.c',
    'cases/handlers.c',
    'cases/holders.c',
    'cases/ipv6.c',
    'cases/masks.c',
    'cases/names.c',
    'cases/option_values.c',
    'cases/options.c',
    'cases/own_descriptors.c',
    'cases/plain_calls.c',
    'cases/poll.c',
    'cases/receive.c',
    'cases/resources.c',
    'cases/select.c',
    'cases/send.c',
    'cases/sendfile.c',
    'cases/sigaction.c',
    'cases/signals.c',
    'cases/spawn.c',
    'cases/splice.c',
    'cases/threads.c',
    'cases/timeouts.c',
    'cases/variants.c',
    'cases/workers.c',
    'harness/main.c',
    'harness/runner.c',
  ),
  c_args: suite_args,
  dependencies: suite_deps,
  link_with: suite_harness,
)

executable(
  'socket-generator',
  files('generator/calls.c', 'generator/main.c', 'generator/world.c'),
  c_args: suite_args,
  dependencies: suite_deps,
  link_with: suite_harness,
)
