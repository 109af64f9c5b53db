/*
 * A puppet is a process that holds one end of a connection, and makes calls on it when the case
 * tells it to. Between those it sleeps on a pipe, so its socket's bytes stay where they are.
 * Everything that the two ends send is the test stream, and everything that they read is checked.
 */
#pragma once

#include "fixture.h"
#include "task.h"

/* It lies in shared memory, so the case and both puppets can read it. */
struct puppet {
	pid_t pid; /* 0 once it has died */
	int orders, answers;
	struct puppet *other;
	int fd;	 /* or -1 */
	int set; /* an epoll set that watches `fd`, or -1 */
	struct task *blocked;
	_Atomic size_t sent, received;
	/* Whether it has begun a large send, and whether that has yet to return. */
	_Atomic bool floods, still_floods;
	/* What the last order has observed, in words that do not depend on the sizes of buffers. */
	char answer[128];
};

/* Runs in the puppet's process. */
typedef void puppet_order(struct puppet *self, int argument);

/*
 * Starts two puppets, and connects them. puppets[0] plays the tested end's role. With `raw`, the
 * shim knows nothing of their sockets.
 */
void puppets_start(struct puppet puppets[2], bool raw);
void puppet_kill(struct puppet *puppet);
/* Has it call exit(), and waits until it has gone. */
void puppet_exit(struct puppet *puppet);

/* Gives an order, and returns the answer. */
const char *puppet_ask(struct puppet *puppet, puppet_order *order, int argument);

enum blocked_call {
	BLOCKED_IN_NOTHING,
	BLOCKED_IN_READ, /* with MSG_WAITALL if there are unread bytes */
	BLOCKED_IN_WRITE,
	BLOCKED_IN_POLL, /* for POLLRDHUP, and for POLLIN unless there are unread bytes */
	BLOCKED_IN_EPOLL,
};

/* Reads until a call gives no bytes. From an end that floods, it waits for all that was sent. */
puppet_order order_read;
/* Waits in poll() for what the other end has sent, and reads it. */
puppet_order order_catch_up;
/* Sends a few bytes without blocking. */
puppet_order order_write;
puppet_order order_take_error;
puppet_order order_await_reset;
/* Answers with the results of poll(), epoll_wait() and FIONREAD. */
puppet_order order_look;
/* Puts the socket in an epoll set now. Otherwise the first order_look does. */
puppet_order order_watch;
/* Answers with kernel_received(). */
puppet_order order_count_kernel_bytes;
/* The answer is empty until a FIN or a reset has arrived. */
puppet_order order_notice_end;
/* The argument is `how`. */
puppet_order order_shutdown;
/* The argument is the linger time, or -1. */
puppet_order order_close;
/* Starts a thread that blocks. The argument is an enum blocked_call. */
puppet_order order_block;
/* Waits until that thread's call has returned or sleeps. The answer is empty while it sleeps. */
puppet_order order_rest;
