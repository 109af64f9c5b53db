/* What a signal handler may do, wherever it finds the thread. */
#include "../suite.h"

#include <sys/time.h>

static struct pair pair;
static struct pair other;
static volatile sig_atomic_t runs;
static sigjmp_buf way_out;

static void handle(int number, sighandler_t handler, int flags)
{
	must(sigaction(number, &(struct sigaction){ .sa_handler = handler, .sa_flags = flags },
		       NULL));
}

static void set_alarm(long first_us, long interval_us)
{
	must(setitimer(ITIMER_REAL, &(struct itimerval){ { 0, interval_us }, { 0, first_us } },
		       NULL));
}

static void send_from_the_peer(int number)
{
	(void)number;
	send_text(pair.peer, "x");
}

static void feeds_the_call_that_it_interrupted(void)
{
	pair = pair_open();
	handle(SIGUSR1, send_from_the_peer, SA_RESTART);
	struct task *reader = task_block(call_recv, pair.fd);

	task_kill(reader, SIGUSR1);
	assert_returns(task_finish(reader), 1);
}

static void close_the_socket(int number)
{
	(void)number;
	must(close(pair.fd));
}

static void closes_the_socket_under_the_call(void)
{
	pair = pair_open();
	handle(SIGUSR1, close_the_socket, SA_RESTART);
	struct task *reader = task_block(call_recv, pair.fd);

	task_kill(reader, SIGUSR1);
	assert_fails(task_finish(reader), EBADF);
	expect_end(pair.peer);
}

static void block_on_the_other(int number)
{
	(void)number;
	step_reach(1);
	assert_returns(call_recv(other.fd), 1);
}

static void blocks_in_a_call_of_its_own(void)
{
	pair = pair_open();
	other = pair_open();
	handle(SIGUSR1, block_on_the_other, 0);
	struct task *waiter = task_block(call_epoll_wait, watch_one(pair.fd, EPOLLIN));

	task_kill(waiter, SIGUSR1);
	step_await(1);
	assert_still_blocked(waiter);
	send_text(other.peer, "x");
	assert_fails(task_finish(waiter), EINTR);
}

/* Calls without a pause, so that the alarms land at every point inside them. */
static void stay_busy_until(int enough)
{
	int set = watch_one(pair.fd, EPOLLOUT);
	struct epoll_event event;

	for (size_t offset = 0; runs < enough; offset += 100) {
		stream_send(pair.fd, offset, 100);
		must(watch(set, EPOLL_CTL_MOD, pair.fd, EPOLLOUT));
		assert_returns(epoll_wait(set, &event, 1, 0), 1);
		must(close(must(dup(pair.fd))));
		stream_expect(pair.peer, offset, 100);
	}
}

static void answer_on_the_same_connection(int number)
{
	int saved = errno;

	(void)number;
	stream_send(pair.peer, runs * 10, 10);
	must(close(must(dup(pair.fd))));
	stream_expect(pair.fd, runs * 10, 10);
	runs++;
	set_alarm(100, 0);
	errno = saved;
}

static void open_without_delays(void)
{
	pair = pair_open();
	set_int_option(pair.fd, IPPROTO_TCP, TCP_NODELAY, 1);
	set_int_option(pair.peer, IPPROTO_TCP, TCP_NODELAY, 1);
}

static void uses_the_sockets_that_the_thread_is_using(void)
{
	open_without_delays();
	handle(SIGALRM, answer_on_the_same_connection, SA_RESTART);
	set_alarm(100, 0);
	stay_busy_until(500);
	handle(SIGALRM, SIG_IGN, 0);
	assert_carried(pair.fd);
}

static void send_a_dot(int fd)
{
	send_text(fd, ".");
}

static void fork_and_send(int number)
{
	int saved = errno;

	(void)number;
	child_finish(child_start_by(runs % 2 ? fork : _Fork, send_a_dot, other.fd));
	if (++runs < 30)
		set_alarm(200, 0);
	errno = saved;
}

static void forks(void)
{
	open_without_delays();
	other = pair_open();
	handle(SIGALRM, fork_and_send, SA_RESTART);
	set_alarm(200, 0);
	stay_busy_until(30);
	expect_text(other.peer, "..............................");
}

static void jump_out(int number)
{
	(void)number;
	runs++;
	siglongjmp(way_out, 1);
}

static void jump_out_of(task_call *call, int fd)
{
	handle(SIGALRM, jump_out, SA_RESTART);
	runs = 0;
	/* Early alarms find the call on its way in, and later ones find it asleep. */
	if (sigsetjmp(way_out, 1) == 0 || runs < 40) {
		set_alarm(1 + runs * runs, 0);
		fail_at(HERE, "a call that should block gave %ld", call(fd));
	}
}

static void jumps_out_of_every_wait(void)
{
	pair = pair_open();
	int set = watch_one(pair.fd, EPOLLIN);

	jump_out_of(call_recv, pair.fd);
	jump_out_of(call_poll_in, pair.fd);
	jump_out_of(call_select_in, pair.fd);
	jump_out_of(call_epoll_wait, set);
	assert_undisturbed(pair);
	must(close(pair.fd));
	expect_end(pair.peer);
}

static void jumps_out_of_accept(void)
{
	struct listener listener = tested_listener(BACKLOG);

	jump_out_of(call_accept, listener.fd);
	peer_queue_on(listener);
	tested_accept(listener.fd);
	must(close(listener.fd));
	assert_refuses(listener.address);
}

enum {
	LONG_MS = 2000
};

/* The waits below let the signal in only once they have begun, so it cannot come too early. */
static void signal_early_in_a_wait_gives_eintr(void)
{
	const struct timespec limit = { .tv_sec = LONG_MS / 1000 };
	struct epoll_event event;
	sigset_t alarm;
	sigset_t open;

	open_without_delays();
	int set = watch_one(pair.fd, EPOLLIN);

	count_signal(SIGALRM, SA_RESTART);
	sigemptyset(&alarm);
	sigaddset(&alarm, SIGALRM);
	must(sigprocmask(SIG_BLOCK, &alarm, &open));
	for (int us = 1; us <= 200; us++) {
		/* After an exchange, the next wait begins by busy-polling. */
		assert_talks(pair.fd, pair.peer);
		set_alarm(us, 0);
		if (us % 2)
			assert_fails(
				ppoll(&(struct pollfd){ pair.fd, POLLIN, 0 }, 1, &limit, &open),
				EINTR);
		else
			assert_fails(epoll_pwait(set, &event, 1, LONG_MS, &open), EINTR);
		assert_int_equal(signals_counted(), us);
	}
}

static void count_and_repeat(int number)
{
	(void)number;
	/* If this alarm came before the call began, a second one ends the call. */
	if (++runs == 1)
		set_alarm(QUIET_MS * 1000, 0);
}

/*
 * A plain wait misses a signal that comes just before it, on Linux too, but that is a matter of a
 * few instructions. A wait that ignored signals while it busy-polls would miss most of these.
 */
static void signal_during_the_spin_gives_eintr(void)
{
	task_call *const calls[] = { call_recv, call_poll_in, call_epoll_wait };
	int missed[COUNT(calls)] = { 0 };

	open_without_delays();
	int set = watch_one(pair.fd, EPOLLIN);

	handle(SIGALRM, count_and_repeat, 0);
	for (size_t i = 0; i < 30 * COUNT(calls); i++) {
		task_call *call = calls[i % COUNT(calls)];

		assert_talks(pair.fd, pair.peer);
		runs = 0;
		set_alarm(10 + (long)i / 3, 0);
		int early = runs;

		assert_fails(call(call == call_epoll_wait ? set : pair.fd), EINTR);
		set_alarm(0, 0);
		missed[i % COUNT(calls)] += !early && runs > 1;
	}
	for (size_t i = 0; i < COUNT(calls); i++)
		assert_in_range(missed[i], 0, 7);
}

static const struct suite_case cases[] = {
	CASE(feeds_the_call_that_it_interrupted),
	CASE(closes_the_socket_under_the_call),
	CASE(blocks_in_a_call_of_its_own),
	CASE(uses_the_sockets_that_the_thread_is_using),
	CASE(forks),
	CASE(jumps_out_of_every_wait),
	CASE(jumps_out_of_accept),
	CASE(signal_early_in_a_wait_gives_eintr),
	CASE(signal_during_the_spin_gives_eintr),
};

GROUP(handlers, cases);
