/*
 * connect(), sendfile() and splice() go on when another thread closes one of their descriptors,
 * whether or not the connection is then handed back.
 */
#include "../suite.h"

#include <stdio.h>
#include <sys/sendfile.h>

#define FILE_SIZE (16 * MIB)

static struct pair pair;
static struct listener full;
static int file, pipe_ends[2];

/* Closes @fd, and gives its number to a file that no call may touch. */
static void reuse_number(int fd)
{
	int decoy = idle_pipe();

	must(dup2(decoy, fd));
	must(close(decoy));
}

/* Closes the only descriptor of the socket, after a hand-back through a short-lived copy. */
static void close_and_hand_back(int fd)
{
	int copy = must(dup(fd));

	reuse_number(fd);
	by_fdopen(copy);
	must(close(copy));
}

static long call_connect(int fd)
{
	return connect_to(fd, full.address);
}

static struct task *block_in_connect(int fd)
{
	full = peer_full_listener();
	return task_block(call_connect, fd);
}

static void connect_succeeds(void)
{
	int fd = tested_socket(0);
	struct task *connector = block_in_connect(fd);

	close_and_hand_back(fd);
	assert_still_blocked(connector);
	peer_make_room(full);
	assert_returns(task_finish(connector), 0);
	expect_end(peer_accept(full.fd));
}

static void connect_expires(void)
{
	int fd = tested_socket(0);

	set_timeout(fd, SO_SNDTIMEO, 300 * slowness());
	struct task *connector = block_in_connect(fd);

	close_and_hand_back(fd);
	assert_fails(task_finish(connector), EINPROGRESS);
}

static long call_sendfile(int fd)
{
	return sendfile(fd, file, NULL, FILE_SIZE);
}

static struct task *block_in_sendfile(void)
{
	pair = pair_open();
	set_int_option(pair.fd, SOL_SOCKET, SO_SNDBUF, 100000);
	file = stream_file(FILE_SIZE);
	return task_block(call_sendfile, pair.fd);
}

static void expect_whole_file(struct task *sender)
{
	stream_expect(pair.peer, 0, FILE_SIZE);
	assert_returns(task_finish(sender), FILE_SIZE);
}

static void sendfile_without_its_file(void)
{
	struct task *sender = block_in_sendfile();

	assert_returns(fclose(fdopen(file, "r")), 0);
	expect_whole_file(sender);
	hand_back(pair.fd, by_fdopen);
}

static void sendfile_without_either(void)
{
	struct task *sender = block_in_sendfile();

	reuse_number(file);
	close_and_hand_back(pair.fd);
	expect_whole_file(sender);
	expect_end(pair.peer);
}

static void sendfile_closed_after_the_hand_back(void)
{
	struct task *sender = block_in_sendfile();

	hand_back(pair.fd, by_fdopen);
	/* This is more than was queued, so the sender has resumed. */
	stream_expect(pair.peer, 0, FILE_SIZE / 2);
	reuse_number(pair.fd);
	stream_expect(pair.peer, FILE_SIZE / 2, FILE_SIZE / 2);
	assert_returns(task_finish(sender), FILE_SIZE);
	expect_end(pair.peer);
}

static void sendfile_keeps_record_locks(void)
{
	struct task *sender = block_in_sendfile();
	struct flock lock = { .l_type = F_RDLCK }, probe = { .l_type = F_WRLCK };

	must(fcntl(file, F_SETLK, &lock));
	hand_back(pair.fd, by_fdopen);
	expect_whole_file(sender);
	must(fcntl(file, F_OFD_GETLK, &probe));
	assert_int_equal(probe.l_type, F_RDLCK);
}

static long call_splice_from(int fd)
{
	return splice(fd, NULL, pipe_ends[1], NULL, MIB, 0);
}

static long call_splice_to(int fd)
{
	return splice(pipe_ends[0], NULL, fd, NULL, MIB, 0);
}

static struct task *block_in_splice(task_call *call)
{
	pair = pair_open();
	must(pipe(pipe_ends));
	return task_block(call, pair.fd);
}

static void expect_splice_into_pipe(struct task *mover)
{
	char got[8] = "";

	send_text(pair.peer, "abc");
	assert_returns(task_finish(mover), 3);
	assert_returns(read(pipe_ends[0], got, sizeof(got)), 3);
	assert_string_equal(got, "abc");
}

static void splice_from_a_closed_socket(void)
{
	struct task *mover = block_in_splice(call_splice_from);

	close_and_hand_back(pair.fd);
	expect_splice_into_pipe(mover);
	expect_end(pair.peer);
}

static void splice_into_a_closed_pipe(void)
{
	struct task *mover = block_in_splice(call_splice_from);

	reuse_number(pipe_ends[1]);
	hand_back(pair.fd, by_fdopen);
	expect_splice_into_pipe(mover);
	await_events(pipe_ends[0], POLLHUP);
}

static void splice_to_a_socket_without_either(void)
{
	struct task *mover = block_in_splice(call_splice_to);

	must(close(pipe_ends[0]));
	close_and_hand_back(pair.fd);
	assert_returns(write(pipe_ends[1], "abc", 3), 3);
	assert_returns(task_finish(mover), 3);
	expect_text(pair.peer, "abc");
	expect_end(pair.peer);
}

static void cancelled_splice_lets_go_of_its_pipe(void)
{
	struct task *mover = block_in_splice(call_splice_from);

	must(close(pipe_ends[1]));
	task_cancel(mover);
	await_events(pipe_ends[0], POLLHUP);
	hand_back(pair.fd, by_fdopen);
}

static void hand_back_at_step_one(int fd)
{
	step_await(1);
	hand_back(fd, by_fdopen);
}

static void another_process_hands_back(void)
{
	pair = pair_open();
	pid_t child = child_start(hand_back_at_step_one, pair.fd);
	struct task *reader = task_block(call_recv, pair.fd);

	reuse_number(pair.fd);
	step_reach(1);
	child_finish(child);
	send_text(pair.peer, "abc");
	assert_returns(task_finish(reader), 3);
	expect_end(pair.peer);
}

static const struct suite_case cases[] = {
	CASE(connect_succeeds),
	CASE(connect_expires),
	CASE(sendfile_without_its_file),
	CASE(sendfile_without_either),
	CASE(sendfile_closed_after_the_hand_back),
	CASE(sendfile_keeps_record_locks),
	CASE(splice_from_a_closed_socket),
	CASE(splice_into_a_closed_pipe),
	CASE(splice_to_a_socket_without_either),
	CASE(cancelled_splice_lets_go_of_its_pipe),
	CASE(another_process_hands_back),
};

GROUP(handback_closes, cases);
