/* Options that change what a connection does. */
#include "../suite.h"

#include <linux/sockios.h>

static void cork_holds_back_until_it_is_pulled(void)
{
	struct pair pair = pair_open();
	int64_t start = now_ms();

	set_int_option(pair.fd, IPPROTO_TCP, TCP_CORK, 1);
	send_text(pair.fd, "ab");
	send_text(pair.fd, "c");
	usleep(QUIET_MS * 1000);
	/* A cork gives way after 200 ms, which a slow machine can take to get here. */
	assert_true(unread_bytes(pair.peer) == 0 || now_ms() - start >= 190);
	set_int_option(pair.fd, IPPROTO_TCP, TCP_CORK, 0);
	expect_text(pair.peer, "abc");
	assert_undisturbed(pair);
}

static void cork_gives_way_by_itself(void)
{
	struct pair pair = pair_open();

	set_int_option(pair.fd, IPPROTO_TCP, TCP_CORK, 1);
	send_text(pair.fd, "abc");
	expect_text(pair.peer, "abc");
	assert_returns(int_option(pair.fd, IPPROTO_TCP, TCP_CORK), 1);
}

static void shutdown_pulls_the_cork(void)
{
	struct pair pair = pair_open();

	set_int_option(pair.fd, IPPROTO_TCP, TCP_CORK, 1);
	send_text(pair.fd, "abc");
	must(shutdown(pair.fd, SHUT_WR));
	expect_text(pair.peer, "abc");
	expect_end(pair.peer);
}

/*
 * Asserts that `push` sends the held bytes. They would leave by themselves after 200 ms, so they
 * must arrive sooner than that in at least one of several tries.
 */
static void assert_pushed_by(void (*push)(int fd))
{
	for (int try = 0; try < 5; try++) {
		struct pair pair = pair_open();
		int64_t start = now_ms();

		push(pair.fd);
		await(unread_bytes(pair.peer) >= 3);
		assert_carried(pair.fd);
		if (now_ms() - start < 190)
			return;
	}
	fail_at(HERE, "the bytes waited for the cork's timer");
}

static void cork_then_nodelay(int fd)
{
	set_int_option(fd, IPPROTO_TCP, TCP_CORK, 1);
	send_text(fd, "abc");
	set_int_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
}

static void more_then_nodelay(int fd)
{
	assert_returns(send(fd, "abc", 3, MSG_MORE), 3);
	set_int_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
}

static void more_then_uncork(int fd)
{
	assert_returns(send(fd, "abc", 3, MSG_MORE), 3);
	set_int_option(fd, IPPROTO_TCP, TCP_CORK, 0);
}

static void uncork_then_cork_again(int fd)
{
	set_int_option(fd, IPPROTO_TCP, TCP_CORK, 1);
	send_text(fd, "abc");
	set_int_option(fd, IPPROTO_TCP, TCP_CORK, 0);
	set_int_option(fd, IPPROTO_TCP, TCP_CORK, 1);
	send_text(fd, "d");
}

static void plain_send_then_more(int fd)
{
	send_text(fd, "abc");
	assert_returns(send(fd, "d", 1, MSG_MORE), 1);
}

static void held_bytes_are_pushed(void)
{
	assert_pushed_by(cork_then_nodelay);
	assert_pushed_by(more_then_nodelay);
	assert_pushed_by(more_then_uncork);
}

static void new_cork_does_not_catch_earlier_bytes(void)
{
	/* A new cork could catch the bytes only before they have left, so try many times. */
	for (int i = 0; i < 10; i++) {
		assert_pushed_by(uncork_then_cork_again);
		assert_pushed_by(plain_send_then_more);
	}
}

static void nodelay_leaves_the_cork_in(void)
{
	struct pair pair = pair_open();
	/* The cork's timer may run from the first write. */
	int64_t start = now_ms();

	cork_then_nodelay(pair.fd);
	expect_text(pair.peer, "abc");
	await(queued_bytes(pair.fd) == 0);
	send_text(pair.fd, "d");
	usleep(QUIET_MS * 1000);
	assert_true(unread_bytes(pair.peer) == 0 || now_ms() - start >= 190);
	assert_returns(int_option(pair.fd, IPPROTO_TCP, TCP_CORK), 1);
}

static long call_close(int fd)
{
	return close(fd);
}

static void linger_waits_until_the_peer_has_everything(void)
{
	struct pair pair = pair_open();
	long sent = (long)stream_fill(pair.fd, 0);

	set_linger(pair.fd, 100);
	struct task *closer = task_start(call_close, pair.fd);

	assert_still_blocked(closer);
	assert_returns(stream_drain(pair.peer), sent);
	assert_returns(task_finish(closer), 0);
}

static void linger_expires_and_the_data_still_goes(void)
{
	struct pair pair = pair_open();
	long sent = (long)stream_fill(pair.fd, 0);
	int64_t start = now_ms();

	set_linger(pair.fd, 1);
	set_nonblocking(pair.fd, true);
	assert_returns(close(pair.fd), 0);
	assert_true(now_ms() - start >= 990);
	assert_returns(stream_drain(pair.peer), sent);
}

static void signal_ends_a_linger(void)
{
	struct pair pair = pair_open();
	long sent = (long)stream_fill(pair.fd, 0);

	count_signal(SIGUSR1, SA_RESTART);
	set_linger(pair.fd, 100);
	assert_returns(task_interrupt(task_start(call_close, pair.fd), SIGUSR1), 0);
	assert_returns(stream_drain(pair.peer), sent);
}

static void low_water_mark_holds_back_every_wait(void)
{
	struct pair pair = pair_open();
	int set = watch_one(pair.fd, EPOLLIN);

	set_int_option(pair.fd, SOL_SOCKET, SO_RCVLOWAT, 5);
	deliver(pair, "abcd");
	assert_mask(pair.fd, WRITABLE);
	expect_no_event(set);
	send_text(pair.peer, "e");
	expect_event(set, pair.fd, EPOLLIN);
	assert_mask(pair.fd, READABLE | WRITABLE);
}

static void low_water_mark_holds_back_recv(void)
{
	struct pair pair = pair_open();

	set_int_option(pair.fd, SOL_SOCKET, SO_RCVLOWAT, 5);
	struct task *reader = task_block(call_recv, pair.fd);

	send_text(pair.peer, "abcd");
	assert_still_blocked(reader);
	send_text(pair.peer, "e");
	assert_returns(task_finish(reader), 5);
}

static void low_water_mark_yields_to_dontwait_and_to_the_end(void)
{
	struct pair pair = pair_holding("abc");
	char byte;

	set_int_option(pair.fd, SOL_SOCKET, SO_RCVLOWAT, 5);
	assert_returns(recv(pair.fd, &byte, 1, MSG_DONTWAIT), 1);
	peer_finishes(pair);
	assert_mask(pair.fd, AT_END | WRITABLE);
	assert_returns(call_recv(pair.fd), 2);
}

static void lowering_the_mark_wakes_a_waiter(void)
{
	struct pair pair = pair_holding("abc");

	set_int_option(pair.fd, SOL_SOCKET, SO_RCVLOWAT, 5);
	struct task *poller = task_block(call_poll_in, pair.fd);

	set_int_option(pair.fd, SOL_SOCKET, SO_RCVLOWAT, 3);
	assert_returns(task_finish(poller), POLLIN);
}

static void lowering_the_mark_is_an_edge(void)
{
	struct pair pair = pair_holding("abc");

	set_int_option(pair.fd, SOL_SOCKET, SO_RCVLOWAT, 5);
	int set = watch_one(pair.fd, EPOLLIN | EPOLLET);

	expect_no_event(set);
	set_int_option(pair.fd, SOL_SOCKET, SO_RCVLOWAT, 3);
	expect_event(set, pair.fd, EPOLLIN);
}

static void inherited_receive_buffer_caps_the_mark(void)
{
	struct listener listener = tested_listener(BACKLOG);

	set_int_option(listener.fd, SOL_SOCKET, SO_RCVBUF, 16384);
	peer_queue_on(listener);
	int fd = tested_accept(listener.fd);

	set_int_option(fd, SOL_SOCKET, SO_RCVLOWAT, MIB);
	assert_returns(int_option(fd, SOL_SOCKET, SO_RCVLOWAT), 16384);
}

static long call_send_a_mib(int fd)
{
	stream_send(fd, 0, MIB);
	return 0;
}

static void large_low_water_mark_is_reached(void)
{
	struct pair pair = pair_open();

	set_int_option(pair.fd, SOL_SOCKET, SO_RCVLOWAT, MIB / 2);
	task_start(call_send_a_mib, pair.peer);
	await_events(pair.fd, POLLIN);
	/* The last bytes would stay below the low-water mark, and so would wake nobody. */
	set_int_option(pair.fd, SOL_SOCKET, SO_RCVLOWAT, 1);
	stream_expect(pair.fd, 0, MIB);
}

enum {
	UNSENT_LIMIT = 16384,
	/* Linux checks the limit only when it begins a packet. */
	LARGEST_PACKET = 65536,
};

/* Sends until the limit on unsent bytes stops it, and returns how many bytes that took. */
static size_t fill_to_the_unsent_limit(int fd)
{
	size_t length;
	int unsent;

	set_int_option(fd, SOL_SOCKET, SO_SNDBUFFORCE, 2 * MIB);
	set_int_option(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, UNSENT_LIMIT);
	length = stream_fill(fd, 0);
	must(ioctl(fd, SIOCOUTQNSD, &unsent));
	assert_true(unsent <= UNSENT_LIMIT + LARGEST_PACKET);
	return length;
}

static void unsent_limit_bounds_the_queue_until_the_peer_reads(void)
{
	struct pair pair = pair_open();
	int set = watch_one(pair.fd, EPOLLOUT | EPOLLET);

	expect_event(set, pair.fd, EPOLLOUT);
	stream_expect(pair.peer, 0, fill_to_the_unsent_limit(pair.fd));
	expect_event(set, pair.fd, EPOLLOUT);
}

static long call_poll_out(int fd)
{
	return poll(&(struct pollfd){ fd, POLLOUT, 0 }, 1, -1);
}

static void raising_the_unsent_limit_wakes_a_waiter(void)
{
	struct pair pair = pair_open();
	struct task *waiter;

	/* Far more than a late acknowledgement could make room for. */
	set_int_option(pair.fd, SOL_SOCKET, SO_SNDBUFFORCE, MIB / 2);
	stream_fill(pair.fd, 0);
	set_int_option(pair.fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, UNSENT_LIMIT);
	set_int_option(pair.fd, SOL_SOCKET, SO_SNDBUFFORCE, 4 * MIB);
	waiter = task_block(call_poll_out, pair.fd);
	assert_still_blocked(waiter);
	set_int_option(pair.fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, 8 * MIB);
	assert_returns(task_finish(waiter), 1);
}

static void corked_writer_gets_past_the_least_unsent_limit(void)
{
	struct pair pair = pair_open();
	struct task *reader = task_start(call_drain, pair.peer);
	char *bytes = stream_make(8 * MIB);

	set_int_option(pair.fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, 1);
	assert_returns(send(pair.fd, bytes, 8 * MIB, MSG_MORE), 8 * MIB);
	must(close(pair.fd));
	assert_returns(task_finish(reader), 8 * MIB);
}

static void send_low_water_mark_is_fixed(void)
{
	struct pair pair = pair_open();

	assert_fails(setsockopt(pair.fd, SOL_SOCKET, SO_SNDLOWAT, &(int){ 9 }, sizeof(int)),
		     ENOPROTOOPT);
	assert_returns(int_option(pair.fd, SOL_SOCKET, SO_SNDLOWAT), 1);
	assert_undisturbed(pair);
}

static void small_send_buffer_bounds_the_queue(void)
{
	struct pair pair = pair_open();

	set_int_option(pair.fd, SOL_SOCKET, SO_SNDBUF, 16384);
	long sent = (long)stream_fill(pair.fd, 0);

	/* Linux overshoots by a large segment or two. */
	assert_in_range(queued_bytes(pair.fd), 1, 2 * 16384 + 2 * 65536);
	must(close(pair.fd));
	assert_returns(stream_drain(pair.peer), sent);
}

static void larger_send_buffer_is_an_edge(void)
{
	struct pair pair = pair_open();

	set_int_option(pair.fd, SOL_SOCKET, SO_SNDBUF, 16384);
	int set = watch_one(pair.fd, EPOLLOUT | EPOLLET);

	/* Late acknowledgements make room again, and leave edges that must be taken first. */
	do {
		stream_fill(pair.fd, 0);
		while (must(epoll_wait(set, &(struct epoll_event){ 0 }, 1, 2 * TIMEOUT_MS)))
			continue;
	} while (poll_mask(pair.fd) & POLLOUT);
	set_int_option(pair.fd, SOL_SOCKET, SO_SNDBUF, 200000);
	expect_event(set, pair.fd, EPOLLOUT);
}

static void send_buffer_is_as_large_as_it_says(void)
{
	struct pair pair = pair_open();

	stream_fill(pair.fd, 0);
	int size = int_option(pair.fd, SOL_SOCKET, SO_SNDBUF);

	assert_in_range(queued_bytes(pair.fd), size / 2, size + 2 * 65536);
	assert_carried(pair.fd);
}

static void small_receive_buffer_bounds_the_window(void)
{
	struct listener listener = tested_bound();

	set_int_option(listener.fd, SOL_SOCKET, SO_RCVBUF, 16384);
	must(listen(listener.fd, BACKLOG));
	int peer = peer_queue_on(listener);
	int fd = tested_accept(listener.fd);

	set_int_option(peer, SOL_SOCKET, SO_SNDBUF, 16384);
	size_t sent = stream_fill(peer, 0);

	assert_in_range(unread_bytes(fd), 1, 2 * 16384);
	stream_expect(fd, 0, sent);
}

static void outq_counts_what_the_peer_lacks(void)
{
	struct pair pair = pair_open();

	assert_returns(queued_bytes(pair.fd), 0);
	long sent = (long)stream_fill(pair.fd, 0);

	await(queued_bytes(pair.fd) + unread_bytes(pair.peer) == sent);
	stream_expect(pair.peer, 0, sent);
	await(queued_bytes(pair.fd) == 0);
	assert_carried(pair.fd);
}

static struct listener sharing_listener(in_port_t port)
{
	int fd = tested_socket(SOCK_NONBLOCK);

	set_int_option(fd, SOL_SOCKET, SO_REUSEPORT, 1);
	must(bind_to(fd, local_endpoint(port)));
	must(listen(fd, BACKLOG));
	return (struct listener){ fd, own_name(fd) };
}

static void reuseport_spreads_clients(void)
{
	struct listener first = sharing_listener(0);
	struct listener second = sharing_listener(first.address.sin_port);
	struct pollfd entries[] = { { first.fd, POLLIN, 0 }, { second.fd, POLLIN, 0 } };
	int served[2] = { 0, 0 };

	for (int i = 0; i < 40; i++) {
		int peer = peer_connect(first.address);

		assert_returns(poll(entries, 2, WAIT_LIMIT_MS), 1);
		int which = entries[1].revents != 0;

		assert_talks(tested_accept(entries[which].fd), peer);
		served[which]++;
	}
	assert_true(served[0] > 0 && served[1] > 0);
}

static void reuseport_survivor_gets_every_client(void)
{
	struct listener first = sharing_listener(0);
	struct listener second = sharing_listener(first.address.sin_port);

	assert_fails(bind_to(tested_socket(0), first.address), EADDRINUSE);
	must(close(first.fd));
	for (int i = 0; i < 20; i++) {
		peer_queue_on(second);
		tested_accept(second.fd);
	}
}

static struct listener deferring_listener(void)
{
	struct listener listener = tested_listener(BACKLOG);

	set_int_option(listener.fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, 30);
	return listener;
}

static void defer_accept_waits_for_data(void)
{
	struct listener listener = deferring_listener();
	int peer = peer_connect(listener.address);

	assert_quiet(listener.fd, POLLIN);
	send_text(peer, "request");
	int fd = tested_accept(listener.fd);

	assert_returns(unread_bytes(fd), 7);
	expect_text(fd, "request");
}

static void defer_accept_ends_with_a_fin(void)
{
	struct listener listener = deferring_listener();

	must(close(peer_connect(listener.address)));
	expect_end(tested_accept(listener.fd));
}

static void user_timeout_ends_a_stalled_connection(void)
{
	struct pair pair = pair_open();

	set_int_option(pair.fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 200);
	assert_fails(call_send_on(pair.fd), ETIMEDOUT);
}

static const struct suite_case cases[] = {
	CASE(cork_holds_back_until_it_is_pulled),
	CASE(cork_gives_way_by_itself),
	CASE(shutdown_pulls_the_cork),
	CASE(held_bytes_are_pushed),
	CASE(new_cork_does_not_catch_earlier_bytes),
	CASE(nodelay_leaves_the_cork_in),
	CASE(linger_waits_until_the_peer_has_everything),
	CASE(linger_expires_and_the_data_still_goes),
	CASE(signal_ends_a_linger),
	CASE(low_water_mark_holds_back_every_wait),
	CASE(low_water_mark_holds_back_recv),
	CASE(low_water_mark_yields_to_dontwait_and_to_the_end),
	CASE(lowering_the_mark_wakes_a_waiter),
	CASE(lowering_the_mark_is_an_edge),
	CASE(inherited_receive_buffer_caps_the_mark),
	CASE(large_low_water_mark_is_reached),
	CASE(unsent_limit_bounds_the_queue_until_the_peer_reads),
	CASE(raising_the_unsent_limit_wakes_a_waiter),
	CASE(corked_writer_gets_past_the_least_unsent_limit),
	CASE(send_low_water_mark_is_fixed),
	CASE(small_send_buffer_bounds_the_queue),
	CASE(larger_send_buffer_is_an_edge),
	CASE(send_buffer_is_as_large_as_it_says),
	CASE(small_receive_buffer_bounds_the_window),
	CASE(outq_counts_what_the_peer_lacks),
	CASE(reuseport_spreads_clients),
	CASE(reuseport_survivor_gets_every_client),
	CASE(defer_accept_waits_for_data),
	CASE(defer_accept_ends_with_a_fin),
	CASE(user_timeout_ends_a_stalled_connection),
};

GROUP(options, cases);
