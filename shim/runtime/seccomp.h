/*
 * Which system calls the shim may make under the program's own seccomp filters. raw_syscall() asks
 * here, and fails any other with ENOSYS before the filter can kill or trap for it.
 *
 * A filter cannot be read back. So the shim knows those that it has seen installed, in this program
 * or before an exec. It must trust one that systemd or a container runtime has installed.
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

/* Takes @calls from those allowed, for all threads. Returns the ones that were allowed before. */
struct call_set seccomp_forbid(const struct call_set *calls);
void seccomp_allow_again(const struct call_set *calls);

/* The calls that @filter might not let through, for some arguments. NULL stands for strict mode. */
struct call_set seccomp_calls_stopped_by(const struct sock_fprog *filter);
/* Whether sockets can be accelerated once the calls in @stopped are forbidden too, if any. */
bool seccomp_spares_sockets(const struct call_set *stopped);

#define SECCOMP_MARK_STEPS 6

/*
 * Copies @filter to @steps, behind SECCOMP_MARK_STEPS more that tell the shim in the next program
 * of it, and whether it @spares_sockets.
 */
void seccomp_mark(struct sock_filter *steps, const struct sock_fprog *filter, bool spares_sockets);

#endif
