/*
 * TCP socket behaviour, with Linux as the oracle: every case passes on the kernel, and must pass
 * unchanged under the shim. `socket-suite --help` tells how to run it.
 *
 * A case is a function without arguments, listed in the table at the foot of its file. It runs in a
 * process of its own under a watchdog, so it may use static variables and signal handlers, may fail
 * from any thread, and cleans nothing up.
 *
 * Cases run in two placements. On loopback, both ends are made through libc, so their connection
 * can become a direct one. Over a network device, the fast path carries the tested end, and the
 * peer is a plain Linux socket in another network namespace. The groups named local_* need
 * loopback.
 *
 * What one end does reaches the other some time later, so await it before asserting on it. Assert
 * nothing about exact buffer sizes or about speed.
 *
 * The fast path hands connections back to the kernel in the groups named handback_*, and in no
 * others. Some cases need root.
 *
 * To add a group, write cases/NAME.c ending in GROUP(NAME, ...), and name it in SUITE_GROUPS and in
 * meson.build.
 */
#pragma once

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include "harness/checks.h"    /* assertions and bounded waits */
#include "harness/child.h"     /* other processes */
#include "harness/escape.h"    /* ways to have a socket handed back */
#include "harness/fixture.h"   /* connections and listeners in the chosen placement */
#include "harness/loopback.h"  /* what the kernel itself has carried */
#include "harness/placement.h" /* the options that choose it */
#include "harness/settings.h"  /* many options at once */
#include "harness/stream.h"    /* bulk data that shows any lost or repeated byte */
#include "harness/task.h"      /* a blocking call in another thread */
#include "harness/watch.h"     /* epoll sets */

/* clang-format off */
#define SUITE_GROUPS(X) \
	X(connect) X(accept) X(names) X(receive) X(send) X(closing) X(masks) X(timeouts) \
	X(descriptors) X(epoll) X(epoll_ctl) X(poll) X(select) X(threads) X(signals) \
	X(errno_kept) X(spawn) X(own_descriptors) X(holders) X(workers) X(fork) X(cancel) \
	X(sigaction) X(ipv6) X(option_values) X(variants) X(resources) X(options) X(splice) \
	X(handlers) X(sendfile) X(plain_calls) X(epoll_order) X(handback_exec) X(handback_routes) \
	X(epoll_sharing) X(handback_descriptors) X(handback_closes) \
	X(handback_listeners) X(handback_waits) X(handback_states) X(handback_traffic) \
	X(seccomp) X(handback_seccomp) X(stack) X(option_sweep) X(local_endings) \
	X(local_order) X(local_crowds) X(local_hazards)
/* clang-format on */

struct suite_case {
	const char *name;
	void (*run)(void);
};

struct suite_group {
	const char *name;
	const struct suite_case *cases;
	size_t count;
};

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* clang-format off */
#define CASE(function) { #function, function }
/* clang-format on */

#define GROUP(name, table) const struct suite_group name##_group = { #name, table, COUNT(table) }
