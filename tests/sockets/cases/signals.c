/* Signals that arrive during a blocked call. */
#include "../suite.h"

#include <sys/select.h>

static struct sockaddr_in connect_target;

static long call_connect(int fd)
{
	return connect_to(fd, connect_target);
}

static long call_recv_all(int fd)
{
	char bytes[8];

	return recv(fd, bytes, sizeof(bytes), MSG_WAITALL);
}

static char *large_message;

static long call_large_write(int fd)
{
	return write(fd, large_message, BEYOND_BUFFERS);
}

/* Blocks in the call, and interrupts it with a handler that has these sigaction flags. */
static long interrupted(task_call *call, int fd, int flags)
{
	count_signal(SIGUSR1, flags);
	return task_interrupt(task_block(call, fd), SIGUSR1);
}

/* Blocks in the call, which then carries on through a handler with SA_RESTART. */
static struct task *restarted(task_call *call, int fd)
{
	count_signal(SIGUSR1, SA_RESTART);
	struct task *task = task_block(call, fd);

	task_signal(task, SIGUSR1);
	assert_still_blocked(task);
	return task;
}

/* Leaves SIGUSR1 blocked and pending, and gives a mask that would let it in. */
static sigset_t hold_signal(int flags)
{
	sigset_t held;
	sigset_t before;

	count_signal(SIGUSR1, flags);
	sigemptyset(&held);
	sigaddset(&held, SIGUSR1);
	assert_returns(pthread_sigmask(SIG_BLOCK, &held, &before), 0);
	assert_returns(raise(SIGUSR1), 0);
	return before;
}

static void assert_handled_and_blocked_again(int deliveries)
{
	sigset_t mask;

	assert_int_equal(signals_counted(), deliveries);
	assert_returns(pthread_sigmask(SIG_BLOCK, NULL, &mask), 0);
	assert_returns(sigismember(&mask, SIGUSR1), 1);
}

static void recv_gives_eintr(void)
{
	struct pair pair = pair_open();

	assert_fails(interrupted(call_recv, pair.fd, 0), EINTR);
	assert_talks(pair.fd, pair.peer);
}

static void recv_restarts(void)
{
	struct pair pair = pair_open();
	struct task *reader = restarted(call_recv, pair.fd);

	send_text(pair.peer, "x");
	assert_returns(task_finish(reader), 1);
}

static void recv_with_a_timeout_never_restarts(void)
{
	int fd = pair_open().fd;

	set_timeout(fd, SO_RCVTIMEO, 100000);
	assert_fails(interrupted(call_recv, fd, SA_RESTART), EINTR);
}

static void waitall_returns_its_part(void)
{
	assert_returns(interrupted(call_recv_all, pair_holding("abc").fd, SA_RESTART), 3);
}

static void restart_follows_the_signal_that_came(void)
{
	count_signal(SIGUSR2, 0);
	struct task *reader = restarted(call_recv, pair_open().fd);

	assert_fails(task_interrupt(reader, SIGUSR2), EINTR);
}

static void ignored_signal_interrupts_nothing(void)
{
	int fd = pair_open().fd;
	struct task *reader = task_block(call_recv, fd);
	struct task *poller = task_block(call_poll_in, fd);

	task_kill(reader, SIGWINCH);
	task_kill(poller, SIGWINCH);
	assert_still_blocked(reader);
	assert_still_blocked(poller);
}

static void accept_gives_eintr(void)
{
	assert_fails(interrupted(call_accept, tested_listener(BACKLOG).fd, 0), EINTR);
}

static void accept_restarts(void)
{
	struct listener listener = tested_listener(BACKLOG);
	struct task *acceptor = restarted(call_accept, listener.fd);

	peer_connect(listener.address);
	assert_carried(must(task_finish(acceptor)));
}

static void send_gives_eintr(void)
{
	int fd = pair_open().fd;

	stream_fill(fd, 0);
	assert_fails(interrupted(call_send_on, fd, 0), EINTR);
}

static void send_restarts(void)
{
	int fd = pair_open().fd;

	stream_fill(fd, 0);
	struct task *writer = restarted(call_send_on, fd);

	must(shutdown(fd, SHUT_WR));
	assert_fails(task_finish(writer), EPIPE);
}

static void large_write_returns_its_part(void)
{
	struct pair pair = pair_open();

	large_message = stream_make(BEYOND_BUFFERS);
	int taken = must(interrupted(call_large_write, pair.fd, SA_RESTART));

	assert_in_range(taken, 1, BEYOND_BUFFERS - 1);
	must(close(pair.fd));
	assert_returns(stream_drain(pair.peer), taken);
}

static void connect_gives_eintr_and_goes_on(void)
{
	struct listener full = peer_full_listener();
	int fd = tested_socket(0);

	connect_target = full.address;
	assert_fails(interrupted(call_connect, fd, 0), EINTR);
	peer_make_room(full);
	await_events(fd, POLLOUT);
	assert_carried(fd);
	assert_talks(fd, peer_accept(full.fd));
}

static void connect_restarts(void)
{
	struct listener full = peer_full_listener();
	int fd = tested_socket(0);

	connect_target = full.address;
	struct task *connector = restarted(call_connect, fd);

	peer_make_room(full);
	assert_returns(task_finish(connector), 0);
	assert_carried(fd);
}

static void poll_never_restarts(void)
{
	assert_fails(interrupted(call_poll_in, pair_open().fd, SA_RESTART), EINTR);
}

static void select_never_restarts(void)
{
	assert_fails(interrupted(call_select_in, pair_open().fd, SA_RESTART), EINTR);
}

static void epoll_wait_never_restarts(void)
{
	int set = watch_one(pair_open().fd, EPOLLIN);

	assert_fails(interrupted(call_epoll_wait, set, SA_RESTART), EINTR);
}

static void ppoll_lets_a_pending_signal_in(void)
{
	struct pollfd entry = { pair_open().fd, POLLIN, 0 };
	sigset_t open = hold_signal(SA_RESTART);

	assert_fails(ppoll(&entry, 1, NULL, &open), EINTR);
	assert_handled_and_blocked_again(1);
}

static void pselect_lets_a_pending_signal_in(void)
{
	int fd = pair_open().fd;
	sigset_t open = hold_signal(SA_RESTART);
	fd_set readable;

	FD_ZERO(&readable);
	FD_SET(fd, &readable);
	assert_fails(pselect(fd + 1, &readable, NULL, NULL, NULL, &open), EINTR);
	assert_handled_and_blocked_again(1);
}

static void epoll_pwait_lets_a_pending_signal_in(void)
{
	int set = watch_one(pair_open().fd, EPOLLIN);
	sigset_t open = hold_signal(SA_RESTART);
	struct epoll_event event;

	assert_fails(epoll_pwait(set, &event, 1, -1, &open), EINTR);
	assert_handled_and_blocked_again(1);
}

static void ready_socket_beats_a_pending_signal(void)
{
	struct pollfd entry = { pair_holding("x").fd, POLLIN, 0 };
	sigset_t open = hold_signal(0);

	assert_returns(ppoll(&entry, 1, NULL, &open), 1);
	assert_handled_and_blocked_again(0);
}

static void blocked_signal_stays_out_of_a_wait(void)
{
	int fd = pair_open().fd;

	hold_signal(0);
	assert_quiet(fd, POLLIN);
	expect_no_event(watch_one(fd, EPOLLIN));
	set_timeout(fd, SO_RCVTIMEO, QUIET_MS);
	assert_fails(call_recv(fd), EAGAIN);
	assert_handled_and_blocked_again(0);
}

static void dup2_and_a_signal_end_a_read(void)
{
	struct pair pair = pair_open();
	int finished[2];

	/* How Java closes a socket: the restarted call finds another file under the number. */
	must(socketpair(AF_UNIX, SOCK_STREAM, 0, finished));
	must(close(finished[1]));
	count_signal(SIGUSR1, SA_RESTART);
	struct task *reader = task_block(call_recv, pair.fd);

	must(dup2(finished[0], pair.fd));
	assert_returns(task_interrupt(reader, SIGUSR1), 0);
	expect_end(pair.peer);
}

static const struct suite_case cases[] = {
	CASE(recv_gives_eintr),
	CASE(recv_restarts),
	CASE(recv_with_a_timeout_never_restarts),
	CASE(waitall_returns_its_part),
	CASE(restart_follows_the_signal_that_came),
	CASE(ignored_signal_interrupts_nothing),
	CASE(accept_gives_eintr),
	CASE(accept_restarts),
	CASE(send_gives_eintr),
	CASE(send_restarts),
	CASE(large_write_returns_its_part),
	CASE(connect_gives_eintr_and_goes_on),
	CASE(connect_restarts),
	CASE(poll_never_restarts),
	CASE(select_never_restarts),
	CASE(epoll_wait_never_restarts),
	CASE(ppoll_lets_a_pending_signal_in),
	CASE(pselect_lets_a_pending_signal_in),
	CASE(epoll_pwait_lets_a_pending_signal_in),
	CASE(ready_socket_beats_a_pending_signal),
	CASE(blocked_signal_stays_out_of_a_wait),
	CASE(dup2_and_a_signal_end_a_read),
};

GROUP(signals, cases);
