/* A connection that parent and child both hold is one socket. */
#include "../suite.h"

#include <sys/syscall.h>

static struct pair pair;

static void answer_ping(int fd)
{
	expect_text(fd, "ping");
	send_text(fd, "pong");
	assert_carried(fd);
}

static void serve_by(pid_t (*split)(void))
{
	pair = pair_open();
	pid_t child = child_start_by(split, answer_ping, pair.fd);

	must(close(pair.fd));
	send_text(pair.peer, "ping");
	expect_text(pair.peer, "pong");
	child_finish(child);
	expect_end(pair.peer);
}

static pid_t clone_by_number(void)
{
	return (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
}

static void child_serves_after_the_parent_closes(void)
{
	serve_by(fork);
}

static void child_of_fork_without_handlers_serves(void)
{
	serve_by(_Fork);
}

static void child_of_the_clone_system_call_serves(void)
{
	serve_by(clone_by_number);
}

static void take_the_middle(int fd)
{
	expect_text(fd, "cd");
	send_text(fd, "2");
}

static void both_use_one_stream(void)
{
	pair = pair_holding("abcdef");
	expect_text(pair.fd, "ab");
	send_text(pair.fd, "1");
	child_finish(child_start(take_the_middle, pair.fd));
	expect_text(pair.fd, "ef");
	send_text(pair.fd, "3");
	expect_text(pair.peer, "123");
	assert_undisturbed(pair);
}

static void change_settings(int fd)
{
	set_nonblocking(fd, true);
	set_int_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	set_cloexec(fd);
	must(shutdown(fd, SHUT_WR));
}

static void settings_are_shared_but_not_cloexec(void)
{
	pair = pair_open();
	child_finish(child_start(change_settings, pair.fd));
	assert_fails(call_recv(pair.fd), EAGAIN);
	assert_returns(int_option(pair.fd, IPPROTO_TCP, TCP_NODELAY), 1);
	assert_fails(send(pair.fd, "x", 1, MSG_NOSIGNAL), EPIPE);
	assert_returns(fcntl(pair.fd, F_GETFD), 0);
	expect_end(pair.peer);
}

static void meet_the_reset(int fd)
{
	assert_fails(call_recv(fd), ECONNRESET);
}

static void only_one_process_gets_the_error(void)
{
	pair = pair_open();
	peer_resets(pair);
	child_finish(child_start(meet_the_reset, pair.fd));
	assert_returns(take_error(pair.fd), 0);
}

static void read_the_end(int fd)
{
	assert_returns(call_recv(fd), 0);
}

static void shutdown_wakes_a_reader_in_the_child(void)
{
	pair = pair_open();
	pid_t child = child_block(read_the_end, pair.fd);

	must(shutdown(pair.fd, SHUT_RD));
	child_finish(child);
}

static void fork_beside_a_blocked_reader(void)
{
	pair = pair_open();
	struct task *reader = task_block(call_recv, pair.fd);
	pid_t child = child_start(child_idles, pair.fd);

	send_text(pair.peer, "abc");
	assert_returns(task_finish(reader), 3);
	child_kill(child);
	assert_undisturbed(pair);
}

static void talk_on_a_new_pair(int fd)
{
	must(close(fd));
	assert_undisturbed(pair_open());
}

static void child_opens_its_own_connections(void)
{
	pair = pair_open();
	pid_t child = child_start(talk_on_a_new_pair, pair.fd);

	assert_undisturbed(pair_open());
	child_finish(child);
	assert_undisturbed(pair);
}

static void fork_before_any_socket(void)
{
	child_finish(child_start(talk_on_a_new_pair, idle_pipe()));
	assert_undisturbed(pair_open());
}

static struct listener remote;

static void connect_and_greet(int fd)
{
	assert_returns(connect_to(fd, remote.address), 0);
	send_text(fd, "child ");
}

static void child_connects_a_socket_of_the_parent(void)
{
	int fd = tested_socket(0);

	remote = peer_listener();
	child_finish(child_start(connect_and_greet, fd));
	send_text(fd, "parent");
	expect_text(peer_accept(remote.fd), "child parent");
}

static void finish_connecting(int fd)
{
	await_events(fd, POLLOUT);
	assert_carried(fd);
	send_text(fd, "late");
}

static void child_finishes_a_pending_connect(void)
{
	remote = peer_full_listener();
	int fd = tested_connect_start(remote.address);
	pid_t child = child_start(finish_connecting, fd);

	must(close(fd));
	peer_make_room(remote);
	expect_text(peer_accept(remote.fd), "late");
	child_finish(child);
}

enum {
	WRITERS = 3,
	WRITES = 2000,
	WRITE_BYTES = 100
};

static int letter;

static void write_letters(int fd)
{
	char bytes[WRITE_BYTES];

	memset(bytes, letter, sizeof(bytes));
	for (int i = 0; i < WRITES; i++)
		assert_returns(write(fd, bytes, sizeof(bytes)), sizeof(bytes));
}

static void writers_in_several_processes_lose_nothing(void)
{
	long counts[WRITERS] = { 0 };
	unsigned char bytes[4096];

	pair = pair_open();
	for (letter = 0; letter < WRITERS; letter++)
		child_start(write_letters, pair.fd);
	must(close(pair.fd));
	for (int count; (count = must(read(pair.peer, bytes, sizeof(bytes)))) > 0;) {
		for (int i = 0; i < count; i++) {
			assert_in_range(bytes[i], 0, WRITERS - 1);
			counts[bytes[i]]++;
		}
	}
	for (int i = 0; i < WRITERS; i++)
		assert_int_equal(counts[i], WRITES * WRITE_BYTES);
}

static long call_send_bulk(int fd)
{
	stream_send(fd, 0, 16 * MIB);
	return shutdown(fd, SHUT_WR);
}

static void forks_under_traffic_cost_no_byte(void)
{
	pair = pair_open();
	struct task *reader = task_start(call_drain, pair.peer);
	struct task *writer = task_start(call_send_bulk, pair.fd);

	for (int i = 0; i < 10; i++)
		child_finish(child_start(talk_on_a_new_pair, pair.fd));
	assert_returns(task_finish(writer), 0);
	assert_returns(task_finish(reader), 16 * MIB);
}

static void serve_a_hundred_children(void)
{
	remote = tested_listener(BACKLOG);
	for (int i = 0; i < 100; i++) {
		int peer = peer_connect(remote.address);
		int fd = tested_accept(remote.fd);
		pid_t child = child_start(answer_ping, fd);

		must(close(fd));
		send_text(peer, "ping");
		expect_text(peer, "pong");
		expect_end(peer);
		must(close(peer));
		child_finish(child);
	}
}

static const struct suite_case cases[] = {
	CASE(child_serves_after_the_parent_closes),
	CASE(child_of_fork_without_handlers_serves),
	CASE(child_of_the_clone_system_call_serves),
	CASE(both_use_one_stream),
	CASE(settings_are_shared_but_not_cloexec),
	CASE(only_one_process_gets_the_error),
	CASE(shutdown_wakes_a_reader_in_the_child),
	CASE(fork_beside_a_blocked_reader),
	CASE(child_opens_its_own_connections),
	CASE(fork_before_any_socket),
	CASE(child_connects_a_socket_of_the_parent),
	CASE(child_finishes_a_pending_connect),
	CASE(writers_in_several_processes_lose_nothing),
	CASE(forks_under_traffic_cost_no_byte),
	CASE(serve_a_hundred_children),
};

GROUP(fork, cases);
