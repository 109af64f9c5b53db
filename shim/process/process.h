/*
 * The events in a process's life that the shim's features must react to. The features are sockets,
 * copy elision, the write log and CPU pinning.
 *
 * A hook only announces an event. The function for that event lists what each feature does, in
 * order. None of these functions needs a lock, and none changes errno.
 */
#ifndef ACCEL_SHIM_PROCESS_H
#define ACCEL_SHIM_PROCESS_H

#include <sys/resource.h>
#include <sys/types.h>

#include "common/base/base.h"

/*
 * What an event has put on hold for the length of one call. The hook passes it to process_resume()
 * once that call has returned, whatever its result.
 */
struct paused {
	bool log_withdrawn;    /* persist_withdraw() */
	bool log;	       /* persist_pause() */
	bool elision;	       /* elide_pause() */
	bool keeper;	       /* keeper_pause() */
	bool holds_nothing;    /* holders_leave() */
	bool locks_bequeathed; /* persist_bequeath_locks() */
	bool limit_pinned;     /* limit_pin() */
};

void process_resume(struct paused paused);

/* Announces @event, evaluates @call, resumes what was paused, and yields the result of @call. */
#define DURING(event, call)                      \
	({                                       \
		struct paused paused_ = (event); \
		__auto_type during_ = (call);    \
		process_resume(paused_);         \
		during_;                         \
	})

/* start.c: the start and the end */

/* The library's constructor. Hooks that run before it call it early. */
void process_start(void);
/* Starts early if the environment asks for a write log. Returns whether there is one. */
COLD bool process_start_for_log(void);
/* A TCP socket or an epoll set has been opened. Returns false if the shim is to ignore it. */
bool process_wants_sockets(void);
/* The same for the new TCP socket @fd. It usually makes no system call. */
bool process_wants_socket(int fd);
/* The process is about to end without running destructors. */
void process_before_exit(void);
/* The calling thread is about to end by the exit system call, past libc. */
void process_before_thread_exit(void);
/* For daemon(), whose parent ends by an _exit() inside libc. */
struct paused process_before_daemonize(void);

/* fork.c: new processes and threads that run the same program */

/* The function behind pthread_atfork(). */
int __register_atfork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void),
		      void *library);

/*
 * Registers the shim's fork handlers, once. They must be registered before all others, so that they
 * run closest to the fork: a library's handler may wait for a thread that is about to use a socket.
 */
void process_watch_forks(void);
/* These two go around a fork that runs no handlers. @child is that fork's result. */
void process_before_fork(void);
void process_after_fork(pid_t child);

/* For libc's clone(), if the child shares memory or descriptors, or has other thread storage. */
struct paused process_before_clone(int flags);
/* For a clone system call whose child shares memory or descriptors, or has a stack of its own. */
void process_before_raw_clone(void);
void process_before_thread(void);

/* exec.c: new programs */

/* For posix_spawn() and popen(). */
struct paused process_before_spawn(void);
/* process_resume() follows only if the exec fails. */
struct paused process_before_exec(void);
/* If this returns true, it has blocked all signals, and process_after_vfork() must follow. */
bool process_before_vfork(void);
/* Runs in the child, and later in the parent. @child is the result of vfork(). */
void process_after_vfork(pid_t child);

/* confinement.c: credentials, namespaces and resource limits */

enum confinement {
	CONFINE_GROUPS,		/* any group id, or the supplementary groups */
	CONFINE_EFFECTIVE_USER, /* seteuid(), which the program can undo */
	CONFINE_USER,		/* any other change of user ids */
	CONFINE_ROOT_DIRECTORY,
	CONFINE_RIGHTS, /* capabilities, or Landlock */
	CONFINE_NAMESPACES,
	CONFINE_NOTHING, /* unshare() with no new namespace */
};

/* What process_before_confinement() passes on to process_after_confinement(). */
struct confining {
	struct paused paused;
	enum confinement change;
	uid_t users[3]; /* real, effective and saved, before the call */
};

/* These two go around the call that makes the change. */
struct confining process_before_confinement(enum confinement change);
void process_after_confinement(const struct confining *confining, bool succeeded);
/* The calling thread is about to get a descriptor table of its own. */
struct paused process_before_unsharing_descriptors(void);

/* What process_before_limit() passes on to process_after_limit(). */
struct limit_change {
	struct paused paused;
	bool locks_descriptor_limit;
	bool sets_memory_limit;
};

/* These two go around prlimit(). @limit is NULL if that call only reads the limit. */
struct limit_change process_before_limit(pid_t pid, int resource, const struct rlimit *limit);
void process_after_limit(struct limit_change change);

/* separation.c */

/* The program has closed a descriptor that the shim knew, or a range of them. */
void process_after_close(void);

/* sandbox.c: seccomp */

/*
 * Makes the system call @number, seccomp() or prctl(PR_SET_SECCOMP), with its five @arguments, once
 * the shim is ready for the filter. Returns its result or a negative errno.
 */
long process_set_seccomp(long number, const long *arguments);

/* bypass.c: I/O and changes to memory that no hook will see */

/* The program has set up an io_uring. */
void process_goes_asynchronous(void);
/* The program is about to call io_setup(), for the kernel's older asynchronous I/O. */
void process_before_kernel_aio(void);
/* The program lets a device use its memory, by AF_XDP or VFIO. */
void process_pins_memory(void);
/* The program is about to use a userfaultfd of its own. */
void process_handles_faults(void);
/* For shmat() with SHM_REMAP. */
struct paused process_before_shm_remap(void);

/* memory_lock.c */

/* Makes the program's mlockall() call. Returns 0 or a negative errno. */
int process_lock_memory(int flags);

#endif
