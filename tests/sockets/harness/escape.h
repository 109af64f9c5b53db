/*
 * Routes: the uses of a socket that make accel hand it back to the kernel. On Linux each leaves the
 * connection as it was, with no further copy of its descriptor open. Only groups named handback_*
 * may use them.
 */
#pragma once

#include "fixture.h"

typedef void escape_route(int fd);

/* clang-format off */
#define FOR_EACH_ROUTE(X, argument) \
	X(argument, by_fdopen) X(argument, by_dup2) X(argument, by_exec) X(argument, by_vfork) \
	X(argument, by_spawn) X(argument, by_passing) X(argument, by_o_async) X(argument, by_option)
/* clang-format on */

#define DECLARE_ROUTE(unused, route) escape_route route;
FOR_EACH_ROUTE(DECLARE_ROUTE, )

/*
 * ON_EVERY_ROUTE defines the cases NAME_by_fdopen and so on from `void NAME(escape_route *)`.
 * ROUTE_CASES lists them in the group's table.
 */
#define ON_EVERY_ROUTE(name) FOR_EACH_ROUTE(DEFINE_ROUTE_CASE, name)
#define ROUTE_CASES(name) FOR_EACH_ROUTE(LIST_ROUTE_CASE, name)

#define DEFINE_ROUTE_CASE(name, route)   \
	static void name##_##route(void) \
	{                                \
		name(route);             \
	}
#define LIST_ROUTE_CASE(name, route) CASE(name##_##route),

/*
 * Applies the route to an established connection, and asserts that the kernel then carries it. With
 * --expect-accel, it first asserts that accel does.
 */
void hand_back(int fd, escape_route *route);
#define assert_handed_back(fd) assert_true(is_handed_back(fd))
bool is_handed_back(int fd);
/*
 * The next bytes to arrive are this string, when read by raw system calls that the shim cannot see.
 */
void expect_raw_text(int fd, const char *text);

/* SCM_RIGHTS, over a Unix socket. */
void pass_descriptor(int channel, int fd);
int receive_descriptor(int channel);
