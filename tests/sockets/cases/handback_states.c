/*
 * A connection goes to the kernel in every state, by every route. What follows the hand-back is
 * read with raw system calls where that shows the kernel's socket to be the connection.
 */
#include "../harness/raw.h"
#include "../suite.h"

static void expect_raw_end(int fd)
{
	char byte;

	await_events(fd, POLLRDHUP);
	assert_returns(RAW(read, fd, &byte, 1), 0);
}

static void idle(escape_route *route)
{
	struct pair pair = pair_cloexec();
	struct sockaddr_in own = own_name(pair.fd);
	struct sockaddr_in other = peer_name(pair.fd);

	hand_back(pair.fd, route);
	assert_mask(pair.fd, WRITABLE);
	assert_same_endpoint(own_name(pair.fd), own);
	assert_same_endpoint(peer_name(pair.fd), other);
	assert_talks(pair.fd, pair.peer);
	must(close(pair.fd));
	expect_end(pair.peer);
}
ON_EVERY_ROUTE(idle)

static void unread_both_ways(escape_route *route)
{
	struct pair pair = pair_cloexec();

	deliver(pair, "abcdef");
	expect_text(pair.fd, "ab");
	send_text(pair.fd, "123");
	hand_back(pair.fd, route);
	assert_mask(pair.fd, READABLE | WRITABLE);
	expect_raw_text(pair.fd, "cdef");
	expect_text(pair.peer, "123");
	assert_talks(pair.fd, pair.peer);
}
ON_EVERY_ROUTE(unread_both_ways)

static long call_fill(int fd)
{
	return (long)stream_fill(fd, 0);
}

static void full_both_ways(escape_route *route)
{
	struct pair pair = pair_cloexec();
	struct task *filler = task_start(call_fill, pair.peer);
	long sent = call_fill(pair.fd);
	long coming = task_finish(filler);

	hand_back(pair.fd, route);
	must(shutdown(pair.fd, SHUT_WR));
	must(shutdown(pair.peer, SHUT_WR));
	struct task *reader = task_start(call_drain, pair.peer);

	assert_returns(stream_drain(pair.fd), coming);
	assert_returns(task_finish(reader), sent);
}
ON_EVERY_ROUTE(full_both_ways)

static void fin_sent(escape_route *route)
{
	struct pair pair = pair_cloexec();

	must(shutdown(pair.fd, SHUT_WR));
	expect_end(pair.peer);
	hand_back(pair.fd, route);
	assert_fails(send(pair.fd, "x", 1, MSG_NOSIGNAL), EPIPE);
	expect_end(pair.peer);
	send_text(pair.peer, "reply");
	must(close(pair.peer));
	expect_raw_text(pair.fd, "reply");
	expect_raw_end(pair.fd);
}
ON_EVERY_ROUTE(fin_sent)

static void fin_behind_a_closed_window(escape_route *route)
{
	struct pair pair = pair_cloexec();
	long sent = call_fill(pair.fd);

	must(shutdown(pair.fd, SHUT_WR));
	hand_back(pair.fd, route);
	assert_returns(stream_drain(pair.peer), sent);
	send_text(pair.peer, "reply");
	expect_raw_text(pair.fd, "reply");
}
ON_EVERY_ROUTE(fin_behind_a_closed_window)

static void fin_received(escape_route *route)
{
	struct pair pair = pair_cloexec();

	send_text(pair.peer, "request");
	must(shutdown(pair.peer, SHUT_WR));
	await_events(pair.fd, POLLRDHUP);
	hand_back(pair.fd, route);
	expect_raw_text(pair.fd, "request");
	expect_raw_end(pair.fd);
	assert_mask(pair.fd, AT_END | WRITABLE);
	assert_returns(RAW(write, pair.fd, "reply", 5), 5);
	must(close(pair.fd));
	expect_text(pair.peer, "reply");
	expect_end(pair.peer);
}
ON_EVERY_ROUTE(fin_received)

static void both_fins(escape_route *route)
{
	struct pair pair = pair_cloexec();

	must(shutdown(pair.fd, SHUT_WR));
	expect_end(pair.peer);
	send_text(pair.peer, "unread");
	peer_finishes(pair);
	route(pair.fd);
	expect_raw_text(pair.fd, "unread");
	expect_raw_end(pair.fd);
	assert_mask(pair.fd, HUNG_UP);
	assert_fails(send(pair.fd, "x", 1, MSG_NOSIGNAL), EPIPE);
}
ON_EVERY_ROUTE(both_fins)

static void shut_for_reading(escape_route *route)
{
	struct pair pair = pair_cloexec();

	must(shutdown(pair.fd, SHUT_RD));
	hand_back(pair.fd, route);
	expect_raw_end(pair.fd);
	send_text(pair.fd, "still");
	expect_text(pair.peer, "still");
}
ON_EVERY_ROUTE(shut_for_reading)

static void reset(escape_route *route)
{
	struct pair pair = pair_cloexec();
	char byte;

	deliver(pair, "unread");
	peer_resets(pair);
	route(pair.fd);
	expect_raw_text(pair.fd, "unread");
	await_reset(pair.fd);
	assert_fails(RAW(read, pair.fd, &byte, 1), ECONNRESET);
	expect_raw_end(pair.fd);
}
ON_EVERY_ROUTE(reset)

static void reset_already_reported(escape_route *route)
{
	struct pair pair = pair_cloexec();

	peer_resets(pair);
	assert_returns(take_error(pair.fd), ECONNRESET);
	route(pair.fd);
	assert_mask(pair.fd, HUNG_UP);
	expect_raw_end(pair.fd);
}
ON_EVERY_ROUTE(reset_already_reported)

static void peer_closed(escape_route *route)
{
	struct pair pair = pair_cloexec();

	send_text(pair.peer, "farewell");
	peer_finishes(pair);
	hand_back(pair.fd, route);
	expect_raw_text(pair.fd, "farewell");
	expect_raw_end(pair.fd);
	send_text(pair.fd, "too late");
	await_reset(pair.fd);
}
ON_EVERY_ROUTE(peer_closed)

static void peer_closed_with_a_full_buffer(escape_route *route)
{
	struct pair pair = pair_cloexec();
	long coming = call_fill(pair.peer);

	must(close(pair.peer));
	hand_back(pair.fd, route);
	assert_returns(stream_drain(pair.fd), coming);
}
ON_EVERY_ROUTE(peer_closed_with_a_full_buffer)

static void peer_not_yet_accepted(escape_route *route)
{
	struct listener remote = peer_listener();
	int fd = tested_connect(remote.address);

	send_text(fd, "before ");
	hand_back(fd, route);
	assert_returns(RAW(write, fd, "after", 5), 5);
	int peer = peer_accept(remote.fd);

	assert_same_endpoint(peer_name(peer), own_name(fd));
	expect_text(peer, "before after");
	assert_talks(fd, peer);
}
ON_EVERY_ROUTE(peer_not_yet_accepted)

static void connecting(escape_route *route)
{
	struct listener full = peer_full_listener();
	int fd = tested_connect_start(full.address);
	struct sockaddr_in own = own_name(fd);

	route(fd);
	assert_mask(fd, 0);
	assert_fails(connect_to(fd, full.address), EALREADY);
	peer_make_room(full);
	await_events(fd, POLLOUT);
	assert_handed_back(fd);
	assert_same_endpoint(own_name(fd), own);
	assert_talks(fd, peer_accept(full.fd));
}

static void refused(escape_route *route)
{
	int fd = tested_connect_start(peer_bound().address);
	char byte;

	await_reset(fd);
	route(fd);
	await_reset(fd);
	assert_fails(RAW(read, fd, &byte, 1), ECONNREFUSED);
}

static void unconnected(escape_route *route)
{
	struct listener remote = peer_listener();
	int fd = tested_socket(0);

	route(fd);
	assert_returns(connect_to(fd, remote.address), 0);
	assert_handed_back(fd);
	assert_talks(fd, peer_accept(remote.fd));
}
ON_EVERY_ROUTE(unconnected)

/* Each of these waits a second for a repeated SYN. */
static void connecting_by_fdopen(void)
{
	connecting(by_fdopen);
}

static void connecting_by_vfork(void)
{
	connecting(by_vfork);
}

static void refused_by_fdopen(void)
{
	refused(by_fdopen);
}

static void both_ends_after_both_fins(void)
{
	struct pair pair = pair_holding("unread");

	send_text(pair.fd, "also");
	must(shutdown(pair.fd, SHUT_WR));
	await_events(pair.peer, POLLRDHUP);
	must(shutdown(pair.peer, SHUT_WR));
	await_events(pair.fd, POLLHUP);
	await(tcp_info_of(pair.peer).tcpi_state == TCP_CLOSE);
	by_fdopen(pair.fd);
	by_fdopen(pair.peer);
	expect_raw_text(pair.fd, "unread");
	expect_raw_text(pair.peer, "also");
}

static void after_an_earlier_one_on_the_same_ports(void)
{
	struct listener remote = peer_listener();
	struct sockaddr_in source = local_endpoint(0);

	for (int i = 0; i < 2; i++) {
		int fd = tested_socket(0);

		await(bind_to(fd, source) == 0);
		source = own_name(fd);
		must(connect_to(fd, remote.address));
		int peer = peer_accept(remote.fd);

		by_fdopen(fd);
		assert_handed_back(fd);
		assert_talks(fd, peer);
		/* The peer closes first, and so is left in TIME_WAIT. */
		peer_finishes((struct pair){ fd, peer });
		must(close(fd));
	}
}

/* clang-format off */
static const struct suite_case cases[] = {
	ROUTE_CASES(idle)
	ROUTE_CASES(unread_both_ways)
	ROUTE_CASES(full_both_ways)
	ROUTE_CASES(fin_sent)
	ROUTE_CASES(fin_behind_a_closed_window)
	ROUTE_CASES(fin_received)
	ROUTE_CASES(both_fins)
	ROUTE_CASES(shut_for_reading)
	ROUTE_CASES(reset)
	ROUTE_CASES(reset_already_reported)
	ROUTE_CASES(peer_closed)
	ROUTE_CASES(peer_closed_with_a_full_buffer)
	ROUTE_CASES(peer_not_yet_accepted)
	ROUTE_CASES(unconnected)
	CASE(connecting_by_fdopen),
	CASE(connecting_by_vfork),
	CASE(refused_by_fdopen),
	CASE(both_ends_after_both_fins),
	CASE(after_an_earlier_one_on_the_same_ports),
};
/* clang-format on */

GROUP(handback_states, cases);
