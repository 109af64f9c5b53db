/*
 * What hooks and process events tell the shim about the kernel's connections (conn.h). The
 * functions take any descriptor, and are called from outside a call unless a comment says
 * otherwise.
 */
#ifndef ACCEL_SHIM_TRACKED_H
#define ACCEL_SHIM_TRACKED_H

#include <sys/socket.h>

#include "common/abi/reasons.h"
#include "shim/files/table.h"
#include "shim/runtime/cleanup.h"

/* How many connections of this process have rings. */
extern _Atomic uint32_t direct_count;

/* Returns the SO_COOKIE of any socket, or 0. */
uint64_t socket_cookie(int fd);
/* Resets the connection of a kernel socket, which stays open. */
void socket_reset(int fd);

/* Opening and closing */

struct holders;
struct sock;
struct tracked;

/* The kernel has accepted a connection as @fd, with the @flags of accept4(). */
void tracked_accepted(int fd, int flags, int listener);
/* The kernel has begun to connect the fresh @sock. Under the process lock. */
void tracked_connecting(struct sock *sock);
/* Call this after tracked_connecting(), without that lock. */
void tracked_opened(int fd);
/*
 * Takes @sock, which has been handed back, out of the table, and tracks its kernel socket. Under
 * the process lock. Once the last call on @sock has ended, tracked_outlive() must follow for its
 * `heir`.
 */
void tracked_handed_back(struct sock *sock, bool wants_tls);
void tracked_outlive(struct tracked *heir);
/* Under the modes for tests: has the fast path take @fd over. Returns whether it has. */
COLD bool tracked_take_over_now(int fd);
/* The program is about to close @fd. */
void tracked_before_close(int fd);
/* Hands the connection back if it is direct, and leaves it to the kernel for good. */
void tracked_escape(int fd, enum reason reason);
/*
 * The part of that which waits for the peer. Call it first if the process lock must be held for
 * tracked_escape(), so that a stopped peer holds up only this thread.
 */
void tracked_prepare_escape(int fd, enum reason reason);

/* Reading and writing */

/* One read or write of the program. The hook sets the first three members, and zeroes the rest. */
struct tracked_call {
	int fd;
	bool is_cancellable;
	bool is_file_call; /* read() or readv(), whose errors differ a little from recvmsg()'s */

	bool sending;
	bool counts;	      /* its result is a number of bytes that have left the stream */
	bool was_interrupted; /* by a signal without SA_RESTART, while the shim prepared it */
	bool is_in_kernel;    /* it is counted in the connection's custody */
	int flags;
	uint32_t ends_sleep;  /* the peer's sleep that a write to the kernel will end, or 0 */
	size_t asked;	      /* how many bytes its last system call was for */
	struct tracked *conn; /* on which it holds a reference; or NULL */
	struct _pthread_cleanup_buffer cleanup;
};

/*
 * These serve recvmsg() and sendmsg() on a direct connection, and return the result. Otherwise they
 * return USE_KERNEL without looking at @message. The hook must then make the call itself, and pass
 * the result through tracked_end().
 */
long tracked_receive(struct tracked_call *call, struct msghdr *message, int flags);
long tracked_send(struct tracked_call *call, const struct msghdr *message, int flags);
/* The same for a write that only the kernel can serve, such as splice(). @more is MSG_MORE. */
long tracked_send_in_kernel(struct tracked_call *call, bool more);
long tracked_send_file(struct tracked_call *call, int file, off_t *offset, size_t count);
long tracked_end(struct tracked_call *call, long result);

/* Other calls. Those that return a value return the call's result, or USE_KERNEL. */

/* The program has set or cleared O_NONBLOCK. */
void tracked_set_nonblocking(int fd, bool on);
long tracked_shutdown(int fd, int how);
long tracked_set_option(int fd, int level, int name, const void *value, socklen_t length);
long tracked_get_option(int fd, int level, int name, void *value, socklen_t *length);
/* The ioctl FIONREAD. */
long tracked_count_unread(int fd, int *count);

/* Process events */

/* The holders of a tracked connection, or NULL if it has never been forked. */
struct holders *tracked_holders(struct file *file);
/* These two are called under the process lock, which is held across the fork. */
void tracked_before_fork(void);
void tracked_after_fork_in_child(void);
/* The process is about to end or, without @is_exit, to exec. */
void tracked_before_end(bool is_exit);
/* Hands all connections back. With @for_good, none is tracked again. */
void tracked_escape_all(enum reason reason, bool for_good);
/* The process is about to forbid itself new threads, so the keeper starts now, and stays. */
void keeper_before_last_thread(void);
/*
 * The process has given up privileges. It must lose its access to the custody records of
 * connections that it has closed, so the connections whose records share that memory go to the
 * kernel.
 */
void tracked_after_confinement(void);
/* Between these two the process has no keeper thread. They may nest. */
void keeper_pause(void);
void keeper_resume(void);

#endif
