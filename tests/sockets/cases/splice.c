/* splice() between a socket and a pipe. */
#include "../suite.h"

static int pipe_out;
static int pipe_in;

static void open_pipe(const char *text)
{
	int ends[2];

	must(pipe(ends));
	pipe_out = ends[0];
	pipe_in = ends[1];
	assert_returns(write(pipe_in, text, strlen(text)), (long)strlen(text));
}

static long call_splice_from(int fd)
{
	return splice(fd, NULL, pipe_in, NULL, MIB, 0);
}

static long call_splice_to(int fd)
{
	return splice(pipe_out, NULL, fd, NULL, MIB, 0);
}

static void expect_in_pipe(const char *text)
{
	char got[64] = "";

	assert_returns(read(pipe_out, got, sizeof(got) - 1), (long)strlen(text));
	assert_string_equal(got, text);
}

static void to_a_socket_takes_what_was_asked(void)
{
	struct pair pair = pair_open();

	open_pipe("abcdef");
	assert_returns(splice(pipe_out, NULL, pair.fd, NULL, 0, 0), 0);
	assert_returns(splice(pipe_out, NULL, pair.fd, NULL, 2, SPLICE_F_MORE), 2);
	assert_returns(unread_bytes(pipe_out), 4);
	assert_returns(call_splice_to(pair.fd), 4);
	expect_text(pair.peer, "abcdef");
	assert_undisturbed(pair);
}

static void from_a_socket_takes_what_was_asked(void)
{
	struct pair pair = pair_holding("abcdef");

	open_pipe("");
	assert_returns(splice(pair.fd, NULL, pipe_in, NULL, 0, 0), 0);
	assert_returns(splice(pair.fd, NULL, pipe_in, NULL, 2, SPLICE_F_MOVE), 2);
	expect_text(pair.fd, "c");
	assert_returns(call_splice_from(pair.fd), 3);
	expect_in_pipe("abdef");
	assert_undisturbed(pair);
}

static void waits_for_the_socket(void)
{
	struct pair pair = pair_open();

	open_pipe("");
	struct task *mover = task_block(call_splice_from, pair.fd);

	send_text(pair.peer, "x");
	assert_returns(task_finish(mover), 1);
	expect_in_pipe("x");
}

static void waits_for_the_pipe(void)
{
	struct pair pair = pair_open();

	open_pipe("");
	struct task *mover = task_block(call_splice_to, pair.fd);

	assert_returns(write(pipe_in, "x", 1), 1);
	assert_returns(task_finish(mover), 1);
	expect_text(pair.peer, "x");
}

static void empty_sources_give_eagain(void)
{
	int fd = pair_open().fd;

	open_pipe("");
	assert_fails(splice(pipe_out, NULL, fd, NULL, 1, SPLICE_F_NONBLOCK), EAGAIN);
	set_nonblocking(fd, true);
	assert_fails(call_splice_from(fd), EAGAIN);
}

static void full_pipe_leaves_the_data_in_the_socket(void)
{
	struct pair pair = pair_holding("abc");
	char page[4096] = "";

	open_pipe("");
	set_nonblocking(pipe_in, true);
	while (write(pipe_in, page, sizeof(page)) > 0)
		continue;
	set_nonblocking(pipe_in, false);
	assert_fails(splice(pair.fd, NULL, pipe_in, NULL, 3, SPLICE_F_NONBLOCK), EAGAIN);
	expect_text(pair.fd, "abc");
}

static void full_socket_leaves_the_data_in_the_pipe(void)
{
	struct pair pair = pair_open();
	size_t sent = stream_fill(pair.fd, 0);
	char *stream = stream_make(sent + 8 * MIB);
	long count;

	open_pipe("");
	set_nonblocking(pair.fd, true);
	do {
		if (unread_bytes(pipe_out) == 0)
			assert_returns(write(pipe_in, stream + sent, 50000), 50000);
		count = call_splice_to(pair.fd);
		sent += count > 0 ? count : 0;
	} while (count > 0);
	assert_int_equal(errno, EAGAIN);
	stream_check(stream, sent, must(read(pipe_out, stream, 50000)));
	must(close(pair.fd));
	assert_returns(stream_drain(pair.peer), (long)sent);
}

static void either_end_gives_zero(void)
{
	struct pair pair = pair_open();

	open_pipe("");
	peer_finishes(pair);
	assert_returns(call_splice_from(pair.fd), 0);
	must(close(pipe_in));
	assert_returns(call_splice_to(pair.fd), 0);
}

static void reset_is_reported_once(void)
{
	struct pair pair = pair_open();

	open_pipe("x");
	count_signal(SIGPIPE, 0);
	peer_resets(pair);
	assert_fails(call_splice_from(pair.fd), ECONNRESET);
	assert_fails(call_splice_to(pair.fd), EPIPE);
	assert_int_equal(signals_counted(), 1);
	expect_in_pipe("x");
}

static void pipe_without_a_reader_raises_sigpipe(void)
{
	struct pair pair = pair_holding("abc");

	open_pipe("");
	count_signal(SIGPIPE, 0);
	must(close(pipe_out));
	assert_fails(call_splice_from(pair.fd), EPIPE);
	assert_int_equal(signals_counted(), 1);
	expect_text(pair.fd, "abc");
}

static void rejects_bad_arguments(void)
{
	struct pair pair = pair_holding("abc");
	loff_t offset = 0;

	open_pipe("x");
	assert_fails(splice(pair.fd, NULL, pair.peer, NULL, 1, 0), EINVAL);
	assert_fails(splice(stream_file(1), NULL, pair.fd, NULL, 1, 0), EINVAL);
	assert_fails(splice(pair.fd, NULL, pipe_out, NULL, 1, 0), EBADF);
	assert_fails(splice(pipe_in, NULL, pair.fd, NULL, 1, 0), EBADF);
	assert_fails(splice(pair.fd, NULL, pipe_in, &offset, 1, 0), ESPIPE);
	assert_fails(splice(pipe_out, &offset, pair.fd, NULL, 1, 0), ESPIPE);
	assert_fails(splice(pair.fd, &offset, pipe_in, NULL, 1, 0), EINVAL);
	assert_fails(splice(pair.fd, NULL, pipe_in, NULL, 1, 0x100), EINVAL);
	expect_text(pair.fd, "abc");
	assert_undisturbed(pair);
}

static void signal_interrupts_both_directions(void)
{
	int fd = pair_open().fd;

	open_pipe("");
	count_signal(SIGUSR1, 0);
	assert_fails(task_interrupt(task_block(call_splice_from, fd), SIGUSR1), EINTR);
	assert_fails(task_interrupt(task_block(call_splice_to, fd), SIGUSR1), EINTR);
}

static long call_send_all(int fd)
{
	stream_send(fd, 0, 8 * MIB);
	return close(fd);
}

static void proxy_is_exact(void)
{
	struct pair from = pair_open();
	struct pair to = pair_open();
	struct task *writer = task_start(call_send_all, from.peer);
	struct task *reader = task_start(call_drain, to.peer);

	open_pipe("");
	for (long held; (held = must(call_splice_from(from.fd))) > 0;)
		while (held > 0)
			held -= must(call_splice_to(to.fd));
	assert_carried(from.fd);
	assert_carried(to.fd);
	must(close(to.fd));
	assert_returns(task_finish(writer), 0);
	assert_returns(task_finish(reader), 8 * MIB);
}

static const struct suite_case cases[] = {
	CASE(to_a_socket_takes_what_was_asked),
	CASE(from_a_socket_takes_what_was_asked),
	CASE(waits_for_the_socket),
	CASE(waits_for_the_pipe),
	CASE(empty_sources_give_eagain),
	CASE(full_pipe_leaves_the_data_in_the_socket),
	CASE(full_socket_leaves_the_data_in_the_pipe),
	CASE(either_end_gives_zero),
	CASE(reset_is_reported_once),
	CASE(pipe_without_a_reader_raises_sigpipe),
	CASE(rejects_bad_arguments),
	CASE(signal_interrupts_both_directions),
	CASE(proxy_is_exact),
};

GROUP(splice, cases);
