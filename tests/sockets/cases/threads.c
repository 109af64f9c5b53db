/* Sockets and epoll sets shared between threads. */
#include "../suite.h"

#include <stdatomic.h>

enum {
	RECORD = 100,
	RECORDS = 2000,
	ROUNDS = 2000,
	CLIENTS = 40
};

static long call_listen(int fd)
{
	return listen(fd, BACKLOG);
}

static long call_send_4_mib(int fd)
{
	stream_send(fd, 0, 4 * MIB);
	return shutdown(fd, SHUT_WR);
}

/* Each writer sends its own letter, and the reader's tally shows any byte lost or doubled. */
static long call_write_letters(int fd)
{
	static atomic_int writers;
	char record[RECORD];

	memset(record, 'a' + writers++, sizeof(record));
	for (int i = 0; i < RECORDS; i++)
		assert_returns(write(fd, record, sizeof(record)), sizeof(record));
	return 0;
}

static long call_count_bytes(int fd)
{
	long total = 0;
	int count;

	while ((count = must(call_recv(fd))) > 0)
		total += count;
	return total;
}

static long call_accept_and_greet(int listener)
{
	for (int i = 0; i < CLIENTS / 4; i++) {
		int fd = tested_accept(listener);

		send_text(fd, "hello");
		must(close(fd));
	}
	return 0;
}

static long call_open_use_close(int rounds)
{
	for (int i = 0; i < rounds; i++) {
		struct pair pair = pair_open();

		assert_talks(pair.fd, pair.peer);
		must(close(pair.fd));
		expect_end(pair.peer);
		must(close(pair.peer));
	}
	return 0;
}

static atomic_int woken;

static long call_epoll_wait_and_count(int set)
{
	long fd = call_epoll_wait(set);

	woken++;
	return fd;
}

static void assert_one_waiter_per_arrival(uint32_t mode)
{
	struct pair pair = pair_open();
	int set = watch_one(pair.fd, EPOLLIN | mode);
	struct task *first = task_block(call_epoll_wait_and_count, set);
	struct task *second = task_block(call_epoll_wait_and_count, set);

	send_text(pair.peer, "x");
	await(woken > 0);
	assert_quiet(pair.peer, POLLIN);
	assert_int_equal(woken, 1);
	must(watch(set, EPOLL_CTL_MOD, pair.fd, EPOLLIN | mode));
	assert_returns(task_finish(first), pair.fd);
	assert_returns(task_finish(second), pair.fd);
}

static void listen_accept_and_serve_in_three_threads(void)
{
	struct listener listener = tested_bound();

	assert_returns(task_finish(task_start(call_listen, listener.fd)), 0);
	struct task *acceptor = task_block(call_accept, listener.fd);
	int peer = peer_connect(listener.address);
	int fd = must(task_finish(acceptor));
	struct task *server = task_start(call_echo, fd);

	assert_carried(fd);
	send_text(peer, "echo");
	expect_text(peer, "echo");
	must(close(peer));
	assert_returns(task_finish(server), 4);
}

static void several_acceptors_share_a_listener(void)
{
	struct listener listener = tested_listener(BACKLOG);
	struct task *acceptors[4];

	for (size_t i = 0; i < COUNT(acceptors); i++)
		acceptors[i] = task_block(call_accept_and_greet, listener.fd);
	for (int i = 0; i < CLIENTS; i++)
		expect_text(peer_connect(listener.address), "hello");
	for (size_t i = 0; i < COUNT(acceptors); i++)
		assert_returns(task_finish(acceptors[i]), 0);
}

static void connections_come_and_go_in_parallel(void)
{
	struct task *tasks[4];

	for (size_t i = 0; i < COUNT(tasks); i++)
		tasks[i] = task_start(call_open_use_close, 25);
	for (size_t i = 0; i < COUNT(tasks); i++)
		assert_returns(task_finish(tasks[i]), 0);
}

static void two_writers_lose_nothing(void)
{
	static char bytes[2 * RECORDS * RECORD];
	struct pair pair = pair_open();
	struct task *first = task_start(call_write_letters, pair.fd);
	struct task *second = task_start(call_write_letters, pair.fd);
	size_t tally[2] = { 0 };

	assert_returns(recv(pair.peer, bytes, sizeof(bytes), MSG_WAITALL), sizeof(bytes));
	for (size_t i = 0; i < sizeof(bytes); i++) {
		assert_in_range(bytes[i], 'a', 'b');
		tally[bytes[i] - 'a']++;
	}
	assert_int_equal(tally[0], tally[1]);
	assert_returns(task_finish(first) + task_finish(second), 0);
	must(close(pair.fd));
	expect_end(pair.peer);
}

static void two_readers_split_the_stream(void)
{
	struct pair pair = pair_open();
	struct task *first = task_block(call_count_bytes, pair.fd);
	struct task *second = task_block(call_count_bytes, pair.fd);

	stream_send(pair.peer, 0, MIB);
	must(close(pair.peer));
	assert_returns(task_finish(first) + task_finish(second), MIB);
}

static void full_duplex(void)
{
	struct pair pair = pair_open();
	struct task *outward = task_start(call_send_4_mib, pair.fd);
	struct task *inward = task_start(call_send_4_mib, pair.peer);
	struct task *far_reader = task_start(stream_drain, pair.peer);

	assert_returns(stream_drain(pair.fd), 4 * MIB);
	assert_returns(task_finish(far_reader), 4 * MIB);
	assert_returns(task_finish(outward) + task_finish(inward), 0);
}

static void ping_pong_loses_no_wakeup(void)
{
	struct pair pair = pair_open();
	struct task *server = task_start(call_echo, pair.fd);

	for (int i = 0; i < ROUNDS; i++) {
		/* Varied gaps find the server busy-polling, falling asleep and asleep. */
		if (i % 8 == 0)
			usleep(i % 300);
		send_text(pair.peer, "x");
		assert_returns(call_recv(pair.peer), 1);
	}
	must(close(pair.peer));
	assert_returns(task_finish(server), ROUNDS);
}

static void blocked_reader_does_not_block_a_writer(void)
{
	struct pair pair = pair_open();
	struct task *reader = task_block(call_recv, pair.fd);

	send_text(pair.fd, "out");
	expect_text(pair.peer, "out");
	assert_still_blocked(reader);
}

static void blocked_writer_does_not_block_a_reader(void)
{
	struct pair pair = pair_open();

	task_block(call_send_on, pair.fd);
	send_text(pair.peer, "in");
	expect_text(pair.fd, "in");
}

static void each_reader_gets_its_own_wakeup(void)
{
	struct task *readers[8];
	int peers[COUNT(readers)];

	for (size_t i = 0; i < COUNT(readers); i++) {
		struct pair pair = pair_open();

		peers[i] = pair.peer;
		readers[i] = task_block(call_recv, pair.fd);
	}
	for (size_t step = 0; step < COUNT(readers); step++) {
		size_t i = step * 3 % COUNT(readers);

		send_text(peers[i], "x");
		assert_returns(task_finish(readers[i]), 1);
	}
}

static void fin_wakes_every_kind_of_wait(void)
{
	struct pair pair = pair_open();
	struct task *reading = task_block(call_recv, pair.fd);
	struct task *polling = task_block(call_poll_in, pair.fd);
	struct task *selecting = task_block(call_select_in, pair.fd);
	struct task *waiting = task_block(call_epoll_wait, watch_one(pair.fd, EPOLLIN));

	must(close(pair.peer));
	assert_returns(task_finish(reading), 0);
	assert_returns(task_finish(polling), POLLIN);
	assert_returns(task_finish(selecting), 1);
	assert_returns(task_finish(waiting), pair.fd);
}

static void reset_wakes_a_reader(void)
{
	struct pair pair = pair_open();
	struct task *reader = task_block(call_recv, pair.fd);

	abort_connection(pair.peer);
	assert_fails(task_finish(reader), ECONNRESET);
}

static void reset_wakes_a_writer(void)
{
	struct pair pair = pair_open();
	struct task *writer = task_block(call_send_on, pair.fd);

	abort_connection(pair.peer);
	assert_fails(task_finish(writer), ECONNRESET);
}

static void shutdown_wakes_a_reader_and_a_poller(void)
{
	int fd = pair_open().fd;
	struct task *reader = task_block(call_recv, fd);
	struct task *poller = task_block(call_poll_in, fd);

	must(shutdown(fd, SHUT_RD));
	assert_returns(task_finish(reader), 0);
	assert_returns(task_finish(poller), POLLIN);
}

static void shutdown_wakes_a_writer(void)
{
	int fd = pair_open().fd;
	struct task *writer = task_block(call_send_on, fd);

	must(shutdown(fd, SHUT_WR));
	assert_fails(task_finish(writer), EPIPE);
}

static void shutdown_wakes_an_acceptor(void)
{
	int fd = tested_listener(BACKLOG).fd;
	struct task *acceptor = task_block(call_accept, fd);

	must(shutdown(fd, SHUT_RDWR));
	assert_fails(task_finish(acceptor), EINVAL);
}

static void blocked_reader_outlives_close(void)
{
	struct pair pair = pair_open();
	struct task *reader = task_block(call_recv, pair.fd);

	assert_returns(close(pair.fd), 0);
	assert_quiet(pair.peer, POLLIN);
	send_text(pair.peer, "x");
	assert_returns(task_finish(reader), 1);
	expect_end(pair.peer);
}

static void blocked_acceptor_outlives_close(void)
{
	struct listener listener = tested_listener(BACKLOG);
	struct task *acceptor = task_block(call_accept, listener.fd);

	assert_returns(close(listener.fd), 0);
	int peer = peer_connect(listener.address);

	assert_talks(must(task_finish(acceptor)), peer);
	assert_refuses(listener.address);
}

static void add_wakes_a_waiter(void)
{
	int set = watch_one(pair_open().fd, EPOLLIN);
	int fd = pair_holding("x").fd;
	struct task *waiter = task_block(call_epoll_wait, set);

	must(watch(set, EPOLL_CTL_ADD, fd, EPOLLIN));
	assert_returns(task_finish(waiter), fd);
}

static void waiter_older_than_any_socket_sees_one(void)
{
	int set = must(epoll_create1(0));
	struct task *waiter = task_block(call_epoll_wait, set);
	struct pair pair = pair_open();

	must(watch(set, EPOLL_CTL_ADD, pair.fd, EPOLLIN));
	assert_still_blocked(waiter);
	send_text(pair.peer, "x");
	assert_returns(task_finish(waiter), pair.fd);
}

static void added_pipe_wakes_a_waiter(void)
{
	int set = watch_one(pair_open().fd, EPOLLIN);
	struct task *waiter = task_block(call_epoll_wait, set);
	int fd = ready_pipe();

	must(watch(set, EPOLL_CTL_ADD, fd, EPOLLIN));
	assert_returns(task_finish(waiter), fd);
}

static void del_hides_from_a_waiter(void)
{
	struct pair pair = pair_open();
	int set = watch_one(pair.fd, EPOLLIN);
	struct task *waiter = task_block(call_epoll_wait, set);

	must(watch(set, EPOLL_CTL_DEL, pair.fd, 0));
	deliver(pair, "x");
	assert_still_blocked(waiter);
}

static void level_wakes_every_waiter(void)
{
	struct pair pair = pair_open();
	int set = watch_one(pair.fd, EPOLLIN);
	struct task *waiters[3];

	for (size_t i = 0; i < COUNT(waiters); i++)
		waiters[i] = task_block(call_epoll_wait, set);
	send_text(pair.peer, "x");
	for (size_t i = 0; i < COUNT(waiters); i++)
		assert_returns(task_finish(waiters[i]), pair.fd);
}

static void edge_wakes_one_waiter(void)
{
	assert_one_waiter_per_arrival(EPOLLET);
}

static void oneshot_wakes_one_waiter(void)
{
	assert_one_waiter_per_arrival(EPOLLONESHOT);
}

static void pool_older_than_any_socket_serves_each(void)
{
	int set = must(epoll_create1(0));
	struct task *workers[4];
	struct pair pairs[COUNT(workers)];

	for (size_t i = 0; i < COUNT(workers); i++)
		workers[i] = task_block(call_epoll_wait, set);
	for (size_t i = 0; i < COUNT(pairs); i++) {
		pairs[i] = pair_open();
		must(watch(set, EPOLL_CTL_ADD, pairs[i].fd, EPOLLIN | EPOLLONESHOT));
	}
	for (size_t i = 0; i < COUNT(pairs); i++) {
		send_text(pairs[i].peer, "x");
		usleep(QUIET_MS * 1000);
	}
	for (size_t i = 0; i < COUNT(workers); i++)
		must(task_finish(workers[i]));
}

static const struct suite_case cases[] = {
	CASE(listen_accept_and_serve_in_three_threads),
	CASE(several_acceptors_share_a_listener),
	CASE(connections_come_and_go_in_parallel),
	CASE(two_writers_lose_nothing),
	CASE(two_readers_split_the_stream),
	CASE(full_duplex),
	CASE(ping_pong_loses_no_wakeup),
	CASE(blocked_reader_does_not_block_a_writer),
	CASE(blocked_writer_does_not_block_a_reader),
	CASE(each_reader_gets_its_own_wakeup),
	CASE(fin_wakes_every_kind_of_wait),
	CASE(reset_wakes_a_reader),
	CASE(reset_wakes_a_writer),
	CASE(shutdown_wakes_a_reader_and_a_poller),
	CASE(shutdown_wakes_a_writer),
	CASE(shutdown_wakes_an_acceptor),
	CASE(blocked_reader_outlives_close),
	CASE(blocked_acceptor_outlives_close),
	CASE(add_wakes_a_waiter),
	CASE(waiter_older_than_any_socket_sees_one),
	CASE(added_pipe_wakes_a_waiter),
	CASE(del_hides_from_a_waiter),
	CASE(level_wakes_every_waiter),
	CASE(edge_wakes_one_waiter),
	CASE(oneshot_wakes_one_waiter),
	CASE(pool_older_than_any_socket_serves_each),
};

GROUP(threads, cases);
