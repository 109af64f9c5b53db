/* One call on one descriptor, made in a thread of its own so that it may block. */
#pragma once

#include <stdbool.h>

struct task;
typedef long task_call(int fd);

struct task *task_start(task_call *call, int fd);
/* Starts the call, and waits until it sleeps in the kernel. Fails if it returns instead. */
struct task *task_block(task_call *call, int fd);
/* The call is still blocked after QUIET_MS. */
void assert_still_blocked(struct task *task);
/* Waits until the call has returned or sleeps in the kernel. Returns whether it has returned. */
bool task_comes_to_rest(struct task *task);
/* Waits for the call, and passes on its result and errno. The task is gone afterwards. */
long task_finish(struct task *task);

/* Cancels the thread, which must end by that cancellation. The task is gone afterwards. */
void task_cancel(struct task *task);

void task_kill(struct task *task, int number);
/* Sends a signal that count_signal() catches, and waits until its handler has run. */
void task_signal(struct task *task, int number);
/*
 * Sends the signal until the call returns, and then acts as task_finish(). One signal would not
 * do: a sleeping thread need not have reached the call yet.
 */
long task_interrupt(struct task *task, int number);

/* Calls that many cases block in. */
long call_recv(int fd); /* up to 64 bytes, which it drops */
long call_accept(int fd);
long call_send_on(int fd);     /* sends, without SIGPIPE, until a call fails */
long call_poll_in(int fd);     /* no timeout; returns the events */
long call_select_in(int fd);   /* no timeout; returns select()'s count */
long call_epoll_wait(int set); /* no timeout; returns the descriptor in one event */
long call_drain(int fd);       /* stream_drain() */
long call_echo(int fd);	       /* until the end of the stream; returns the count */
