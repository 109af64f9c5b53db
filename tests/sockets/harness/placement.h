/* The options that choose the placement, which the suite and the generator share. */
#pragma once

#include <stdbool.h>

enum {
	EXIT_USAGE = 2
};

/* clang-format off */
#define PLACEMENT_OPTIONS \
	{ "role", required_argument, NULL, 'r' }, \
	{ "peer-netns", required_argument, NULL, 'n' }, \
	{ "local-address", required_argument, NULL, 'a' }, \
	{ "peer-address", required_argument, NULL, 'p' }, \
	{ "expect-accel", no_argument, NULL, 'x' }
/* clang-format on */

#define PLACEMENT_USAGE                                                                        \
	"  --role accept|connect  the tested end's side of each pair (default accept)\n"       \
	"  --peer-netns PATH      make the peers there, as plain Linux sockets; needs both:\n" \
	"  --local-address IPV4     the tested end's address, in this namespace\n"             \
	"  --peer-address IPV4      the peers' address, in theirs\n"                           \
	"  --expect-accel         fail unless the fast path carries the tested ends\n"

/* Takes an option that getopt_long() has returned. Returns false if it is not one of these. */
bool placement_take_option(int option);
/* Fills in `placement` once all options are taken, or exits with EXIT_USAGE. */
void placement_settle(void);
/* Runs one case of the socket suite in place of this program, in the same placement. */
_Noreturn void exec_case(const char *name, bool expect_accel);
