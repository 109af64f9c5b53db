/* What epoll_wait() reports, and when. */
#include "../suite.h"

#include <sys/eventfd.h>
#include <sys/timerfd.h>

static int timer_after(long ms)
{
	struct itimerspec when = { .it_value.tv_nsec = ms * 1000000 };
	int fd = must(timerfd_create(CLOCK_MONOTONIC, 0));

	must(timerfd_settime(fd, 0, &when, NULL));
	return fd;
}

/* Waits, `batch` events at a time, until each of the descriptors has been reported. */
static void expect_all_reported(int set, int batch, const int *fds, size_t count)
{
	uint32_t missing = (1U << count) - 1;
	struct epoll_event events[16];

	for (int64_t start = now_ms(); missing;) {
		int ready = must(epoll_wait(set, events, batch, WAIT_LIMIT_MS));

		assert_in_range(ready, 1, batch);
		for (int e = 0; e < ready; e++)
			for (size_t i = 0; i < count; i++)
				if (events[e].data.fd == fds[i])
					missing &= ~(1U << i);
		if (now_ms() - start > WAIT_LIMIT_MS)
			fail_at(HERE, "starved: the descriptors at indices %#x", missing);
	}
}

static void level_repeats_until_drained(void)
{
	struct pair pair = pair_open();
	int set = watch_one(pair.fd, EPOLLIN);

	expect_no_event(set);
	send_text(pair.peer, "ab");
	expect_event(set, pair.fd, EPOLLIN);
	expect_event(set, pair.fd, EPOLLIN);
	expect_text(pair.fd, "a");
	expect_event(set, pair.fd, EPOLLIN);
	expect_text(pair.fd, "b");
	expect_no_event(set);
}

static void level_out_repeats(void)
{
	int fd = pair_holding("unasked").fd;
	int set = watch_one(fd, EPOLLOUT);

	expect_event(set, fd, EPOLLOUT);
	expect_event(set, fd, EPOLLOUT);
}

static void event_is_withdrawn_by_a_read(void)
{
	struct pair pair = pair_open();
	int level = watch_one(pair.fd, EPOLLIN);
	int edge = watch_one(pair.fd, EPOLLIN | EPOLLET);

	deliver(pair, "gone");
	expect_text(pair.fd, "gone");
	expect_no_event(level);
	expect_no_event(edge);
}

static void edge_is_silent_until_more_arrives(void)
{
	struct pair pair = pair_open();
	int set = watch_one(pair.fd, EPOLLIN | EPOLLET);

	deliver(pair, "ab");
	expect_event(set, pair.fd, EPOLLIN);
	expect_no_event(set);
	expect_text(pair.fd, "a");
	expect_no_event(set);
	send_text(pair.peer, "c");
	expect_event(set, pair.fd, EPOLLIN);
}

static void edge_reports_the_state_at_add(void)
{
	int fd = pair_holding("early").fd;
	int set = watch_one(fd, EPOLLIN | EPOLLOUT | EPOLLET);

	expect_event(set, fd, EPOLLIN | EPOLLOUT);
	expect_no_event(set);
}

static void edge_carries_the_whole_mask(void)
{
	struct pair pair = pair_open();
	int set = watch_one(pair.fd, EPOLLIN | EPOLLOUT | EPOLLET);

	expect_event(set, pair.fd, EPOLLOUT);
	send_text(pair.peer, "x");
	expect_event(set, pair.fd, EPOLLIN | EPOLLOUT);
}

static void edge_out_is_silent_after_a_small_send(void)
{
	struct pair pair = pair_open();
	int set = watch_one(pair.fd, EPOLLOUT | EPOLLET);

	expect_event(set, pair.fd, EPOLLOUT);
	send_text(pair.fd, "x");
	expect_text(pair.peer, "x");
	expect_no_event(set);
}

static void edge_out_fires_after_eagain(void)
{
	struct pair pair = pair_open();
	int set = watch_one(pair.fd, EPOLLOUT | EPOLLET);

	expect_event(set, pair.fd, EPOLLOUT);
	stream_expect(pair.peer, 0, stream_fill(pair.fd, 0));
	expect_event(set, pair.fd, EPOLLOUT);
}

static void edge_fires_for_a_fin_behind_unread_data(void)
{
	struct pair pair = pair_holding("unread");
	int set = watch_one(pair.fd, EPOLLIN | EPOLLET);

	expect_event(set, pair.fd, EPOLLIN);
	peer_finishes(pair);
	expect_event(set, pair.fd, EPOLLIN);
}

static void edge_fires_for_each_new_connection(void)
{
	struct listener listener = tested_listener(BACKLOG);
	int set = watch_one(listener.fd, EPOLLIN | EPOLLET);

	for (int i = 0; i < 2; i++) {
		peer_connect(listener.address);
		expect_event(set, listener.fd, EPOLLIN);
		expect_no_event(set);
	}
}

static void edges_drive_a_bulk_transfer(void)
{
	enum {
		TOTAL = 8 * MIB
	};
	struct pair pair = pair_open();
	int set = watch_one(pair.fd, EPOLLOUT | EPOLLET);
	char *bytes = stream_make(TOTAL);
	static char piece[30011];
	size_t sent = 0;
	size_t received = 0;

	must(watch(set, EPOLL_CTL_ADD, pair.peer, EPOLLIN | EPOLLET));
	while (received < TOTAL) {
		struct epoll_event event;
		ssize_t count;

		assert_returns(epoll_wait(set, &event, 1, WAIT_LIMIT_MS), 1);
		while (event.data.fd == pair.fd && sent < TOTAL &&
		       (count = send(pair.fd, bytes + sent, TOTAL - sent, MSG_DONTWAIT)) > 0)
			sent += count;
		while (event.data.fd == pair.peer &&
		       (count = recv(pair.peer, piece, sizeof(piece), MSG_DONTWAIT)) > 0) {
			stream_check(piece, received, count);
			received += count;
		}
	}
}

static void oneshot_needs_rearming(void)
{
	struct pair pair = pair_holding("a");
	int set = watch_one(pair.fd, EPOLLIN | EPOLLONESHOT);

	expect_event(set, pair.fd, EPOLLIN);
	deliver(pair, "b");
	expect_no_event(set);
	assert_fails(watch(set, EPOLL_CTL_ADD, pair.fd, EPOLLIN), EEXIST);
	assert_returns(watch(set, EPOLL_CTL_MOD, pair.fd, EPOLLIN | EPOLLONESHOT), 0);
	expect_event(set, pair.fd, EPOLLIN);
	expect_no_event(set);
}

static void spent_oneshot_hides_even_a_reset(void)
{
	struct pair pair = pair_open();
	int set = watch_one(pair.fd, EPOLLOUT | EPOLLONESHOT);

	expect_event(set, pair.fd, EPOLLOUT);
	peer_resets(pair);
	expect_no_event(set);
}

static void rdhup_alone_ignores_data(void)
{
	struct pair pair = pair_holding("data");
	int set = watch_one(pair.fd, EPOLLRDHUP);

	expect_no_event(set);
	must(shutdown(pair.peer, SHUT_WR));
	expect_event(set, pair.fd, EPOLLRDHUP);
}

static void error_and_hangup_need_no_asking(void)
{
	struct pair pair = pair_open();
	int set = watch_one(pair.fd, 0);

	expect_no_event(set);
	peer_resets(pair);
	expect_event(set, pair.fd, EPOLLERR | EPOLLHUP);
}

static void own_shutdown_is_an_event(void)
{
	int fd = pair_open().fd;
	int set = watch_one(fd, EPOLLIN | EPOLLRDHUP | EPOLLET);

	expect_no_event(set);
	must(shutdown(fd, SHUT_RD));
	expect_event(set, fd, EPOLLIN | EPOLLRDHUP);
	must(shutdown(fd, SHUT_WR));
	expect_event(set, fd, EPOLLIN | EPOLLRDHUP | EPOLLHUP);
}

static void timeout_expires(void)
{
	int set = watch_one(pair_open().fd, EPOLLIN);
	const struct timespec timeout = { .tv_nsec = TIMEOUT_MS * 1000000L };
	struct epoll_event event;
	int64_t start = now_ms();

	assert_returns(epoll_wait(set, &event, 1, 0), 0);
	assert_returns(epoll_wait(set, &event, 1, TIMEOUT_MS), 0);
	assert_timed_out(start);
	start = now_ms();
	assert_returns(epoll_pwait2(set, &event, 1, &timeout, NULL), 0);
	assert_timed_out(start);
}

static void zero_timeout_makes_progress(void)
{
	struct pair pair = pair_open();
	int set = watch_one(pair.fd, EPOLLIN);
	struct epoll_event event;

	send_text(pair.peer, "x");
	await(epoll_wait(set, &event, 1, 0) == 1);
	assert_returns(epoll_pwait(set, &event, 1, 0, NULL), 1);
	assert_returns(epoll_pwait2(set, &event, 1, &(struct timespec){ 0 }, NULL), 1);
}

static void wait_rejects_bad_arguments(void)
{
	int fd = pair_holding("x").fd;
	int set = watch_one(fd, EPOLLIN);
	struct epoll_event event;
	/* The compiler objects to a count that it can see is wrong. */
	volatile int count = 0;

	assert_fails(epoll_wait(set, &event, count, 0), EINVAL);
	assert_fails(epoll_wait(set, &event, count - 1, 0), EINVAL);
	assert_fails(epoll_wait(fd, &event, 1, 0), EINVAL);
	must(close(set));
	assert_fails(epoll_wait(set, &event, 1, 0), EBADF);
}

static void small_batches_go_round(void)
{
	int set = must(epoll_create1(0));
	struct epoll_event events[6];
	uint32_t seen = 0;

	for (uint32_t i = 0; i < COUNT(events); i++) {
		struct epoll_event event = { .events = EPOLLIN, .data.u32 = 1U << i };

		must(epoll_ctl(set, EPOLL_CTL_ADD, pair_holding("x").fd, &event));
	}
	for (size_t i = 0; i < COUNT(events); i += 2)
		assert_returns(epoll_wait(set, events + i, 2, 0), 2);
	for (size_t i = 0; i < COUNT(events); i++)
		seen |= events[i].data.u32;
	assert_int_equal(seen, (1U << COUNT(events)) - 1);
}

static void small_batches_lose_no_edge(void)
{
	int set = must(epoll_create1(0));
	const int fds[] = { pair_holding("x").fd, ready_pipe(), pair_holding("x").fd,
			    ready_pipe() };

	for (size_t i = 0; i < COUNT(fds); i++)
		must(watch(set, EPOLL_CTL_ADD, fds[i], EPOLLIN | EPOLLET));
	expect_all_reported(set, 1, fds, COUNT(fds));
	expect_no_event(set);
}

static void busy_descriptors_starve_no_other_kind(void)
{
	int set = must(epoll_create1(0));
	const int fds[] = {
		pair_holding("x").fd, ready_pipe(),   must(eventfd(1, 0)),
		pair_holding("x").fd, timer_after(5),
	};

	for (size_t i = 0; i < COUNT(fds); i++)
		must(watch(set, EPOLL_CTL_ADD, fds[i], EPOLLIN));
	expect_all_reported(set, 1, fds, COUNT(fds));
	expect_all_reported(set, 16, fds, COUNT(fds));
}

static void zero_timeout_sees_a_ready_pipe(void)
{
	int set = watch_one(pair_open().fd, EPOLLIN);
	struct epoll_event event;
	int ends[2];

	must(pipe(ends));
	must(watch(set, EPOLL_CTL_ADD, ends[0], EPOLLIN));
	assert_returns(epoll_wait(set, &event, 1, 0), 0);
	assert_returns(write(ends[1], "x", 1), 1);
	assert_returns(epoll_wait(set, &event, 1, 0), 1);
	assert_int_equal(event.data.fd, ends[0]);
}

static void timerfd_ends_a_wait(void)
{
	int set = watch_one(pair_open().fd, EPOLLIN);
	int timer = timer_after(QUIET_MS);

	must(watch(set, EPOLL_CTL_ADD, timer, EPOLLIN));
	expect_event(set, timer, EPOLLIN);
}

static void eventfd_and_socket_each_end_a_wait(void)
{
	struct pair pair = pair_open();
	int set = watch_one(pair.fd, EPOLLIN);
	int bell = must(eventfd(0, 0));

	must(watch(set, EPOLL_CTL_ADD, bell, EPOLLIN | EPOLLET));
	struct task *waiter = task_block(call_epoll_wait, set);

	must(eventfd_write(bell, 1));
	assert_returns(task_finish(waiter), bell);
	waiter = task_block(call_epoll_wait, set);
	send_text(pair.peer, "x");
	assert_returns(task_finish(waiter), pair.fd);
}

static void only_the_ready_one_of_many_is_reported(void)
{
	int set = must(epoll_create1(0));
	struct pair pairs[100];

	for (size_t i = 0; i < COUNT(pairs); i++) {
		pairs[i] = pair_open();
		must(watch(set, EPOLL_CTL_ADD, pairs[i].fd, EPOLLIN));
	}
	for (size_t i = 0; i < COUNT(pairs); i++) {
		struct pair pair = pairs[i * 37 % COUNT(pairs)];

		send_text(pair.peer, "x");
		expect_event(set, pair.fd, EPOLLIN);
		expect_text(pair.fd, "x");
	}
}

static void set_inside_a_set_fires(void)
{
	struct pair pair = pair_open();
	int inner = watch_one(pair.fd, EPOLLIN);
	int outer = watch_one(inner, EPOLLIN);
	struct task *waiter = task_block(call_epoll_wait, outer);

	send_text(pair.peer, "x");
	assert_returns(task_finish(waiter), inner);
	expect_event(inner, pair.fd, EPOLLIN);
	expect_text(pair.fd, "x");
	expect_no_event(outer);
}

static void set_inside_poll_fires(void)
{
	struct pair pair = pair_open();
	int set = watch_one(pair.fd, EPOLLIN);
	struct task *waiter = task_block(call_poll_in, set);

	send_text(pair.peer, "x");
	assert_returns(task_finish(waiter), POLLIN);
	expect_text(pair.fd, "x");
	assert_mask(set, 0);
}

static const struct suite_case cases[] = {
	CASE(level_repeats_until_drained),
	CASE(level_out_repeats),
	CASE(event_is_withdrawn_by_a_read),
	CASE(edge_is_silent_until_more_arrives),
	CASE(edge_reports_the_state_at_add),
	CASE(edge_carries_the_whole_mask),
	CASE(edge_out_is_silent_after_a_small_send),
	CASE(edge_out_fires_after_eagain),
	CASE(edge_fires_for_a_fin_behind_unread_data),
	CASE(edge_fires_for_each_new_connection),
	CASE(edges_drive_a_bulk_transfer),
	CASE(oneshot_needs_rearming),
	CASE(spent_oneshot_hides_even_a_reset),
	CASE(rdhup_alone_ignores_data),
	CASE(error_and_hangup_need_no_asking),
	CASE(own_shutdown_is_an_event),
	CASE(timeout_expires),
	CASE(zero_timeout_makes_progress),
	CASE(wait_rejects_bad_arguments),
	CASE(small_batches_go_round),
	CASE(small_batches_lose_no_edge),
	CASE(busy_descriptors_starve_no_other_kind),
	CASE(zero_timeout_sees_a_ready_pipe),
	CASE(timerfd_ends_a_wait),
	CASE(eventfd_and_socket_each_end_a_wait),
	CASE(only_the_ready_one_of_many_is_reported),
	CASE(set_inside_a_set_fires),
	CASE(set_inside_poll_fires),
};

GROUP(epoll, cases);
