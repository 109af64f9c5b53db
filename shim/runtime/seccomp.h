/*
 * Which system calls the shim may make under the program's own seccomp filters. raw_syscall()
 * checks here first, and fails a forbidden call with ENOSYS, before the filter can kill the process
 * or raise SIGSYS.
 *
 * A filter cannot be read back. So the shim knows only the filters that it has seen installed, in
 * this program or before an exec. It must assume that a filter from systemd or a container runtime
 * allows its calls.
 */
#ifndef ACCEL_SHIM_SECCOMP_H
#define ACCEL_SHIM_SECCOMP_H

#include <linux/filter.h>

#include "common/base/base.h"

/* A set of system call numbers. */
struct call_set {
	uint64_t words[8];
};

bool seccomp_allows(long number);
/* Whether this program was started under a filter that the shim has marked. */
bool seccomp_is_inherited(void);

/* Forbids @calls in all threads. Call it before installing the filter that stops them. */
void seccomp_forbid(const struct call_set *calls);
/* Undoes that if the installation fails. A call that another filter stops stays forbidden. */
void seccomp_allow_again(const struct call_set *calls);

/* The calls that @filter might not let through, for some arguments. NULL stands for strict mode. */
struct call_set seccomp_calls_stopped_by(const struct sock_fprog *filter);

/* Which sockets can be accelerated under the filters. */
enum spared {
	SPARES_NOTHING,
	SPARES_FAST_PATH,
	SPARES_ALL, /* direct connections too */
};

/* What is left once the calls in @stopped are forbidden too. @stopped may be NULL. */
enum spared seccomp_spares(const struct call_set *stopped);

#define SECCOMP_MARK_STEPS 6

/*
 * Copies @filter to @steps, after a mark of SECCOMP_MARK_STEPS instructions. After an exec, the
 * mark tells the shim that there is a filter, and what it has @spared.
 */
void seccomp_mark(struct sock_filter *steps, const struct sock_fprog *filter, enum spared spared);

#endif
