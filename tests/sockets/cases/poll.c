/* poll() and ppoll() over mixed descriptors. */
#include "../suite.h"

static void reports_only_what_was_asked(void)
{
	struct pair pair = pair_holding("x");
	const short asked[] = { POLLIN, POLLRDNORM, POLLOUT, POLLWRNORM, POLLRDHUP };

	peer_finishes(pair);
	for (size_t i = 0; i < COUNT(asked); i++) {
		struct pollfd entry = { pair.fd, asked[i], 0 };

		assert_returns(poll(&entry, 1, 0), 1);
		assert_int_equal(entry.revents, asked[i]);
	}
}

static void error_and_hangup_need_no_asking(void)
{
	struct pair pair = pair_holding("x");
	struct pollfd entry = { .fd = pair.fd };

	assert_returns(poll(&entry, 1, 0), 0);
	peer_resets(pair);
	assert_returns(poll(&entry, 1, 0), 1);
	assert_int_equal(entry.revents, POLLERR | POLLHUP);
}

static void counts_entries_of_every_kind(void)
{
	struct pollfd entries[] = {
		{ pair_holding("x").fd, POLLIN | POLLOUT, -1 },
		{ idle_pipe(), POLLIN, -1 },
		{ pair_open().fd, POLLIN, -1 },
		{ ready_pipe(), POLLIN, -1 },
		{ -1, POLLIN, -1 },
		{ tested_listener(BACKLOG).fd, POLLIN, -1 },
	};
	const short expected[] = { POLLIN | POLLOUT, 0, 0, POLLIN, 0, 0 };
	struct pollfd before[COUNT(entries)];

	memcpy(before, entries, sizeof(entries));
	assert_returns(poll(entries, COUNT(entries), -1), 2);
	for (size_t i = 0; i < COUNT(entries); i++) {
		assert_int_equal(entries[i].revents, expected[i]);
		assert_int_equal(entries[i].fd, before[i].fd);
		assert_int_equal(entries[i].events, before[i].events);
	}
}

static void closed_descriptor_gives_pollnval(void)
{
	struct pollfd entries[] = { { pair_open().fd, POLLIN, 0 }, { pair_open().fd, POLLIN, 0 } };

	must(close(entries[1].fd));
	assert_returns(poll(entries, 2, -1), 1);
	assert_int_equal(entries[0].revents, 0);
	assert_int_equal(entries[1].revents, POLLNVAL);
}

static void same_socket_twice(void)
{
	int fd = pair_holding("x").fd;
	struct pollfd entries[] = { { fd, POLLIN, 0 }, { fd, POLLOUT, 0 }, { fd, POLLPRI, 0 } };

	assert_returns(poll(entries, COUNT(entries), 0), 2);
	assert_int_equal(entries[0].revents, POLLIN);
	assert_int_equal(entries[1].revents, POLLOUT);
}

static void long_array(void)
{
	static struct pollfd entries[900];
	const int idle[] = { pair_open().fd, idle_pipe(), -1 };
	struct pair pair = pair_open();

	for (size_t i = 0; i < COUNT(entries); i++)
		entries[i] = (struct pollfd){ idle[i % COUNT(idle)], POLLIN, 0 };
	entries[COUNT(entries) - 1].fd = pair.fd;
	send_text(pair.peer, "x");
	assert_returns(poll(entries, COUNT(entries), WAIT_LIMIT_MS), 1);
	assert_int_equal(entries[COUNT(entries) - 1].revents, POLLIN);
}

static void timeout_expires(void)
{
	struct pollfd entries[] = { { pair_open().fd, POLLIN, -1 }, { idle_pipe(), POLLIN, -1 } };
	int64_t start = now_ms();

	assert_returns(poll(entries, 2, TIMEOUT_MS), 0);
	assert_timed_out(start);
	assert_int_equal(entries[0].revents | entries[1].revents, 0);
}

static void unasked_activity_does_not_end_the_wait(void)
{
	struct pair pair = pair_open();
	struct pollfd entry = { pair.fd, POLLRDHUP, 0 };
	int64_t start = now_ms();

	send_text(pair.peer, "x");
	assert_returns(poll(&entry, 1, TIMEOUT_MS), 0);
	assert_timed_out(start);
}

static void ppoll_leaves_its_timeout_alone(void)
{
	struct pollfd entry = { pair_open().fd, POLLIN, 0 };
	struct timespec timeout = { .tv_nsec = TIMEOUT_MS * 1000000L };
	int64_t start = now_ms();

	assert_returns(ppoll(&entry, 1, &timeout, NULL), 0);
	assert_timed_out(start);
	assert_int_equal(timeout.tv_nsec, TIMEOUT_MS * 1000000L);
}

static void ppoll_rejects_a_bad_timeout(void)
{
	struct pollfd entry = { pair_holding("x").fd, POLLIN, 0 };

	assert_fails(ppoll(&entry, 1, &(struct timespec){ .tv_sec = -1 }, NULL), EINVAL);
	assert_fails(ppoll(&entry, 1, &(struct timespec){ .tv_nsec = 1000000000 }, NULL), EINVAL);
	assert_returns(ppoll(&entry, 1, &(struct timespec){ .tv_sec = INT64_MAX }, NULL), 1);
}

static struct pollfd socket_and_pipe[2];

static long call_poll_both(int fd)
{
	socket_and_pipe[0] = (struct pollfd){ fd, POLLIN, 0 };
	return poll(socket_and_pipe, 2, -1);
}

static void socket_and_pipe_each_end_a_wait(void)
{
	struct pair pair = pair_open();
	int ends[2];

	must(pipe(ends));
	socket_and_pipe[1] = (struct pollfd){ ends[0], POLLIN, 0 };
	struct task *waiter = task_block(call_poll_both, pair.fd);

	send_text(pair.peer, "x");
	assert_returns(task_finish(waiter), 1);
	assert_int_equal(socket_and_pipe[0].revents, POLLIN);
	expect_text(pair.fd, "x");

	waiter = task_block(call_poll_both, pair.fd);
	must(close(ends[1]));
	assert_returns(task_finish(waiter), 1);
	assert_int_equal(socket_and_pipe[1].revents, POLLHUP);
}

static const struct suite_case cases[] = {
	CASE(reports_only_what_was_asked),
	CASE(error_and_hangup_need_no_asking),
	CASE(counts_entries_of_every_kind),
	CASE(closed_descriptor_gives_pollnval),
	CASE(same_socket_twice),
	CASE(long_array),
	CASE(timeout_expires),
	CASE(unasked_activity_does_not_end_the_wait),
	CASE(ppoll_leaves_its_timeout_alone),
	CASE(ppoll_rejects_a_bad_timeout),
	CASE(socket_and_pipe_each_end_a_wait),
};

GROUP(poll, cases);
