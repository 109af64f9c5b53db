/* A thread is cancelled in a blocked call, and leaves neither a lock nor a reference behind. */
#include "../suite.h"

#include <pthread.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <sys/syscall.h>

static char bytes[64];
static struct iovec vector = { bytes, sizeof(bytes) };
static struct msghdr message = { .msg_iov = &vector, .msg_iovlen = 1 };

static void assert_works_and_closes(struct pair pair)
{
	assert_undisturbed(pair);
	must(close(pair.fd));
	expect_end(pair.peer);
}

static int pipe_to_fill(void)
{
	int ends[2];

	must(pipe(ends));
	return ends[1];
}

#define CANCELLED_READ(name, call)                                \
	static long call_in_##name(int fd)                        \
	{                                                         \
		return call;                                      \
	}                                                         \
	static void in_##name(void)                               \
	{                                                         \
		struct pair pair = pair_open();                   \
		task_cancel(task_block(call_in_##name, pair.fd)); \
		assert_works_and_closes(pair);                    \
	}

CANCELLED_READ(read, read(fd, bytes, sizeof(bytes)))
CANCELLED_READ(readv, readv(fd, &vector, 1))
CANCELLED_READ(recv, call_recv(fd))
CANCELLED_READ(recvmsg, recvmsg(fd, &message, 0))
CANCELLED_READ(recvmmsg, recvmmsg(fd, &(struct mmsghdr){ message, 0 }, 1, 0, NULL))
CANCELLED_READ(poll, call_poll_in(fd))
CANCELLED_READ(ppoll, ppoll(&(struct pollfd){ fd, POLLIN, 0 }, 1, NULL, &(sigset_t){ 0 }))
CANCELLED_READ(select, call_select_in(fd))
CANCELLED_READ(splice_from, splice(fd, NULL, pipe_to_fill(), NULL, 1, 0))
CANCELLED_READ(splice_to, splice(idle_pipe(), NULL, fd, NULL, 1, 0))

static void in_send(void)
{
	struct pair pair = pair_open();

	stream_fill(pair.fd, 0);
	task_cancel(task_block(call_send_on, pair.fd));
	abort_connection(pair.fd);
	await_reset(pair.peer);
}

static void in_epoll_wait(void)
{
	struct pair pair = pair_open();
	int set = watch_one(pair.fd, EPOLLIN | EPOLLET);
	struct task *doomed = task_block(call_epoll_wait, set);
	struct task *survivor = task_block(call_epoll_wait, set);

	task_cancel(doomed);
	send_text(pair.peer, "x");
	assert_returns(task_finish(survivor), pair.fd);
	expect_text(pair.fd, "x");
	assert_works_and_closes(pair);
}

static void in_accept(void)
{
	struct listener listener = tested_listener(BACKLOG);

	task_cancel(task_block(call_accept, listener.fd));
	peer_queue_on(listener);
	tested_accept(listener.fd);
	must(close(listener.fd));
	assert_refuses(listener.address);
}

static struct listener full;

static long call_connect(int fd)
{
	return connect_to(fd, full.address);
}

/* The first accept makes room, so @fd may come ahead of the second client that filled the queue. */
static int accept_peer_of(int fd)
{
	struct sockaddr_in own = { 0 }, other = { 0 };
	int peer;

	must(getsockname(fd, (struct sockaddr *)&own, &(socklen_t){ sizeof(own) }));
	do {
		peer = peer_accept(full.fd);
		must(getpeername(peer, (struct sockaddr *)&other, &(socklen_t){ sizeof(other) }));
	} while (other.sin_port != own.sin_port);
	return peer;
}

static void in_connect(void)
{
	int fd = tested_socket(0), peer;

	full = peer_full_listener();
	task_cancel(task_block(call_connect, fd));
	peer = accept_peer_of(fd);
	await_events(fd, POLLOUT);
	assert_works_and_closes((struct pair){ fd, peer });
}

static task_call *doomed_call;

static long call_with_a_request_pending(int fd)
{
	pthread_cancel(pthread_self());
	return doomed_call(fd);
}

static long call_write(int fd)
{
	return write(fd, "x", 1);
}

static void pending_request_acts_before_a_ready_call(void)
{
	task_call *const calls[] = { call_recv, call_write, call_poll_in, call_select_in };
	struct pair pair = pair_holding("kept");

	for (size_t i = 0; i < COUNT(calls); i++) {
		doomed_call = calls[i];
		task_cancel(task_start(call_with_a_request_pending, pair.fd));
	}
	expect_text(pair.fd, "kept");
	assert_works_and_closes(pair);
}

static long call_raw_read(int fd)
{
	return syscall(SYS_read, fd, bytes, sizeof(bytes));
}

static void syscall_is_no_cancellation_point(void)
{
	doomed_call = call_raw_read;
	assert_returns(task_finish(task_start(call_with_a_request_pending, pair_holding("x").fd)),
		       1);
}

static long call_recv_uncancellably(int fd)
{
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
	pthread_cancel(pthread_self());
	return call_recv(fd);
}

static void disabled_cancellation_waits(void)
{
	struct pair pair = pair_open();
	struct task *reader = task_block(call_recv_uncancellably, pair.fd);

	send_text(pair.peer, "x");
	assert_returns(task_finish(reader), 1);
}

static void many_cancellations_use_nothing_up(void)
{
	struct pair pair = pair_open();

	for (int i = 0; i < 300; i++) {
		struct task *task = task_start(i % 2 ? call_recv : call_poll_in, pair.fd);

		task_cancel(task);
	}
	struct task *poller = task_block(call_poll_in, pair.fd);

	send_text(pair.peer, "x");
	assert_returns(task_finish(poller), POLLIN);
	expect_text(pair.fd, "x");
	assert_works_and_closes(pair);
}

static long open_fifo_by_number(int directory)
{
	/* NOLINTNEXTLINE(cert-pos47-c): only this kind of cancellation can end syscall(). */
	pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL);
	return syscall(SYS_openat, directory, "fifo", O_RDONLY);
}

static void asynchronously_in_a_raw_open(void)
{
	char path[] = "/tmp/fifo-XXXXXX";
	struct pair pair = pair_open();
	struct task *task;
	int directory;

	assert_non_null(mkdtemp(path));
	directory = must(open(path, O_RDONLY));
	must(mkfifoat(directory, "fifo", S_IRUSR));
	task = task_block(open_fifo_by_number, directory);
	must(unlinkat(directory, "fifo", 0));
	must(rmdir(path));
	task_cancel(task);
	assert_works_and_closes(pair);
}

static const struct suite_case cases[] = {
	CASE(in_read),
	CASE(in_readv),
	CASE(in_recv),
	CASE(in_recvmsg),
	CASE(in_recvmmsg),
	CASE(in_poll),
	CASE(in_ppoll),
	CASE(in_select),
	CASE(in_splice_from),
	CASE(in_splice_to),
	CASE(in_send),
	CASE(in_epoll_wait),
	CASE(in_accept),
	CASE(in_connect),
	CASE(pending_request_acts_before_a_ready_call),
	CASE(syscall_is_no_cancellation_point),
	CASE(asynchronously_in_a_raw_open),
	CASE(disabled_cancellation_waits),
	CASE(many_cancellations_use_nothing_up),
};

GROUP(cancel, cases);
