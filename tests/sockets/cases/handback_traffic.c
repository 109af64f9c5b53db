/* Hand-back in the midst of traffic loses no byte, and repeats none. */
#include "../suite.h"

#include <pthread.h>

static _Atomic long *stop;
static _Atomic long *sent;
static size_t piece;

/* Sends until told to stop, and for a while longer. */
static long call_send_stream(int fd)
{
	size_t offset = 0;

	for (int after = 0; after < 8; after += *stop != 0) {
		stream_send(fd, offset, piece);
		offset += piece;
		*sent += (long)piece;
	}
	must(shutdown(fd, SHUT_WR));
	return (long)offset;
}

static void start_round(int round)
{
	const size_t pieces[] = { 7, 1000, 40000, 300000 };

	stop = shared_counter();
	sent = shared_counter();
	piece = pieces[round % COUNT(pieces)];
}

static void hand_back_midway(int fd, escape_route *route)
{
	await(*sent >= 4 * (long)piece);
	hand_back(fd, route);
	*stop = 1;
}

static void threads_both_ways(escape_route *route)
{
	for (int round = 0; round < 4; round++) {
		struct pair pair = pair_cloexec();

		start_round(round);
		struct task *out = task_start(call_send_stream, pair.fd);
		struct task *in = task_start(call_send_stream, pair.peer);
		struct task *reader = task_start(call_drain, pair.fd);
		struct task *peers_reader = task_start(call_drain, pair.peer);

		hand_back_midway(pair.fd, route);
		assert_returns(task_finish(peers_reader), task_finish(out));
		assert_returns(task_finish(reader), task_finish(in));
	}
}
ON_EVERY_ROUTE(threads_both_ways)

static _Atomic long *received;

static void send_stream(int fd)
{
	call_send_stream(fd);
}

static void drain(int fd)
{
	*received += stream_drain(fd);
}

static void processes_both_ways(void)
{
	for (int round = 0; round < 12; round++) {
		struct pair pair = pair_open();

		start_round(round);
		received = shared_counter();
		const pid_t children[] = {
			child_start(send_stream, pair.fd),
			child_start(send_stream, pair.peer),
			child_start(drain, pair.fd),
			child_start(drain, pair.peer),
		};

		hand_back_midway(pair.fd, by_fdopen);
		must(close(pair.fd));
		must(close(pair.peer));
		for (size_t i = 0; i < COUNT(children); i++)
			child_finish(children[i]);
		assert_int_equal(*received, *sent);
	}
}

/* Never blocks in recv(), and waits for an edge after each EAGAIN. */
static long call_drain_by_edges(int fd)
{
	int set = watch_one(fd, EPOLLIN | EPOLLET);
	char bytes[5000];
	long offset = 0;

	for (long count; (count = recv(fd, bytes, sizeof(bytes), MSG_DONTWAIT)) != 0;) {
		if (count < 0) {
			assert_int_equal(errno, EAGAIN);
			assert_returns(call_epoll_wait(set), fd);
			continue;
		}
		stream_check(bytes, offset, count);
		offset += count;
	}
	return offset;
}

static void no_edge_is_lost(void)
{
	for (int round = 0; round < 16; round++) {
		struct pair pair = pair_open();
		bool inwards = round / 4 % 2;

		start_round(round);
		struct task *writer = task_start(call_send_stream, inwards ? pair.peer : pair.fd);
		struct task *reader =
			task_start(call_drain_by_edges, inwards ? pair.fd : pair.peer);

		hand_back_midway(pair.fd, by_fdopen);
		assert_returns(task_finish(reader), task_finish(writer));
	}
}

static long call_ask(int fd)
{
	for (int after = 0; after < 8; after += *stop != 0) {
		stream_send(fd, *sent, piece);
		stream_expect(fd, *sent, piece);
		*sent += (long)piece;
	}
	must(shutdown(fd, SHUT_WR));
	return *sent;
}

static void requests_and_replies(void)
{
	for (int round = 0; round < 30; round++) {
		struct pair pair = pair_open();

		start_round(round % 2);
		struct task *server = task_start(call_echo, round / 2 % 2 ? pair.fd : pair.peer);
		struct task *client = task_start(call_ask, round / 2 % 2 ? pair.peer : pair.fd);

		hand_back_midway(pair.fd, by_option);
		assert_returns(task_finish(server), task_finish(client));
	}
}

static pthread_barrier_t together;

static void escape_with_the_other(int fd)
{
	pthread_barrier_wait(&together);
	by_option(fd);
}

static long call_escape(int fd)
{
	escape_with_the_other(fd);
	return 0;
}

static void two_threads_or_both_ends_at_once(void)
{
	assert_returns(pthread_barrier_init(&together, NULL, 2), 0);
	for (int round = 0; round < 30; round++) {
		struct pair pair = pair_holding("kept");
		struct task *other = task_start(call_escape, round % 2 ? pair.fd : pair.peer);

		escape_with_the_other(pair.fd);
		task_finish(other);
		assert_handed_back(pair.fd);
		expect_text(pair.fd, "kept");
		assert_talks(pair.fd, pair.peer);
	}
}

static long call_finish(int fd)
{
	pthread_barrier_wait(&together);
	send_text(fd, "last");
	return close(fd);
}

static void races_with_the_other_ends_close(void)
{
	assert_returns(pthread_barrier_init(&together, NULL, 2), 0);
	for (int round = 0; round < 50; round++) {
		struct pair pair = pair_open();
		struct task *other = task_start(call_finish, pair.peer);

		escape_with_the_other(pair.fd);
		assert_returns(task_finish(other), 0);
		assert_handed_back(pair.fd);
		expect_text(pair.fd, "last");
		expect_end(pair.fd);
	}
}

static void races_with_the_handshake(void)
{
	struct listener remote = peer_listener();

	for (int round = 0; round < 50; round++) {
		int fd = tested_connect_start(remote.address);

		for (int i = 0; i < round; i++)
			getppid();
		by_option(fd);
		await_events(fd, POLLOUT);
		assert_handed_back(fd);
		assert_talks(fd, peer_accept(remote.fd));
	}
	assert_quiet(remote.fd, POLLIN);
}

/* clang-format off */
static const struct suite_case cases[] = {
	ROUTE_CASES(threads_both_ways)
	CASE(processes_both_ways),
	CASE(no_edge_is_lost),
	CASE(requests_and_replies),
	CASE(two_threads_or_both_ends_at_once),
	CASE(races_with_the_other_ends_close),
	CASE(races_with_the_handshake),
};
/* clang-format on */

GROUP(handback_traffic, cases);
