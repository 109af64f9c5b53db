/*
 * Why a socket is left to the kernel, or handed back to it. The shim sends these numbers to acceld,
 * so a change to the list needs a new PROTOCOL_VERSION.
 */
#ifndef ACCEL_REASONS_H
#define ACCEL_REASONS_H

#include <stdbool.h>

/* Expands to R(X, name, meaning) for each reason. @X is only passed through, for R to use. */
#define REASONS(R, X)                                                                           \
	R(X, stdio, "given to stdio")                                                           \
	R(X, standard_stream, "made standard input, output or error")                           \
	R(X, exec, "inherited by another program")                                              \
	R(X, passed, "sent through a Unix socket")                                              \
	R(X, async_io, "io_uring, POSIX asynchronous or signal-driven I/O")                     \
	R(X, urgent_data, "urgent data, sent or received")                                      \
	R(X, option, "a socket option that accel does not model")                               \
	R(X, call, "a call or flag that accel does not model")                                  \
	R(X, fork, "shared with a child before it was opened")                                  \
	R(X, seccomp, "the program has installed a seccomp filter that would stop the shim")    \
	R(X, confined, "a process that shared an arena has given up privileges")                \
	R(X, resources, "the program ran out of descriptors, addresses or buffers")             \
	R(X, route, "the route to the peer no longer leads through accel's port")               \
	R(X, tuning, "a sysctl or a metric of the route that accel does not model")             \
	R(X, firewall, "the host has firewall rules, and the connection is not listed")         \
	R(X, cgroup_filter, "the program has cgroup filters, and the connection is not listed") \
	R(X, unknown_rules, "acceld cannot read the firewall or the program's cgroup filters")  \
	R(X, stopping, "acceld was stopped or drained")                                         \
	R(X, idle, "its traffic was too light to gain from accel")                              \
	R(X, shared, "another process that holds it has used it")                               \
	R(X, capture, "accelctl capture wants to see its packets")                              \
	R(X, bandwidth, "a user with a limit on bandwidth gets no rings")                       \
	R(X, bulk, "the kernel serves its large transfers better")                              \
	R(X, stray, "a segment came by another interface, or in fragments")                     \
	R(X, seeded, "moved at random, for a test")                                             \
	R(X, peer, "the other end, on this host, had to go")

#define REASON_ID_(X, name, meaning) REASON_##name,

enum reason {
	REASONS(REASON_ID_, ) REASON_COUNT
};

/* Whether a connection could just as well stay in accel, apart from its speed. */
static inline bool reason_is_for_speed(enum reason reason)
{
	return reason == REASON_bulk || reason == REASON_idle;
}

#endif
