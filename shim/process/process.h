/* The shim's start, and the process's fork, exec and loss of privileges. */
#ifndef ACCEL_SHIM_PROCESS_H
#define ACCEL_SHIM_PROCESS_H

#include "common/abi/counters.h"

/* The constructor. */
void process_start(void);

/* Gets ready for a first socket or epoll set. Returns false if all are to be the kernel's. */
bool process_wants_sockets(void);

/* Attaches while the daemon's socket can still be reached. */
void process_before_confinement(void);

/*
 * Makes the system call @number, seccomp() or prctl(PR_SET_SECCOMP), with its five @arguments, once
 * the shim is ready for the filter. Returns its result or a negative errno.
 */
long process_set_seccomp(long number, const long *arguments);
/* At the start: does the same for a filter that was installed before exec. */
void process_heed_inherited_filter(void);

/*
 * The program needs the numbers that the shim's descriptors have. Gives all sockets to the kernel,
 * for good, and closes those. Returns false, and closes none, while that would lose a client.
 */
bool process_give_up_descriptors(void);

/* Gives the kernel every socket that a new program would inherit. */
void process_before_exec(void);
/* The same in a vfork child, which from then on cannot reach acceld. */
void process_cut_off_vfork_child(void);

/* A vfork child has died inside a hook. @before is what `self` was at the vfork(). */
struct thread;
void process_after_killed_child(const struct thread *before);

/* The program has started I/O that the shim cannot see. All sockets go to the kernel, for good. */
void process_goes_asynchronous(void);

/* Sends all sockets to the kernel, present and future. It needs the process lock. */
void process_leave_sockets(enum reason reason);
/* The reason that was given for that, or NO_REASON. */
enum reason process_kernel_reason(void);

/* What pthread_atfork() calls. */
int __register_atfork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void),
		      void *library);

/*
 * Registers the three below. They must come before all others, and so run closest to the fork: a
 * library's own handler may wait for a thread that is about to use a socket.
 */
void process_watch_forks(void);
void process_before_fork(void);
void process_after_fork_in_parent(void);
void process_after_fork_in_child(void);

static inline void process_after_fork(int result)
{
	if (result)
		process_after_fork_in_parent();
	else
		process_after_fork_in_child();
}

#endif
