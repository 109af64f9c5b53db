/* shutdown(), close(), resets, EPIPE and SIGPIPE. */
#include "../suite.h"

static long send_byte(int fd)
{
	return send(fd, "x", 1, MSG_NOSIGNAL);
}

/* A connection that can send no more, in a process that counts SIGPIPE. */
static int broken_pipe(void)
{
	int fd = pair_open().fd;

	count_signal(SIGPIPE, 0);
	assert_returns(shutdown(fd, SHUT_WR), 0);
	return fd;
}

static void assert_was_reset(int fd)
{
	await_reset(fd);
	assert_fails(call_recv(fd), ECONNRESET);
}

static void close_sends_data_then_fin(void)
{
	struct pair pair = pair_open();

	send_text(pair.fd, "last");
	assert_returns(close(pair.fd), 0);
	expect_text(pair.peer, "last");
	expect_end(pair.peer);
}

static void close_delivers_a_full_buffer(void)
{
	struct pair pair = pair_open();
	size_t sent = stream_fill(pair.fd, 0);

	assert_returns(close(pair.fd), 0);
	assert_returns(stream_drain(pair.peer), (long)sent);
}

static void fin_waits_behind_a_closed_window(void)
{
	struct pair pair = pair_open();
	size_t sent = stream_fill(pair.peer, 0);

	must(close(pair.peer));
	assert_returns(stream_drain(pair.fd), (long)sent);
}

static void end_of_stream_repeats(void)
{
	struct pair pair = pair_holding("last");

	peer_finishes(pair);
	expect_text(pair.fd, "last");
	expect_end(pair.fd);
	expect_end(pair.fd);
	set_nonblocking(pair.fd, true);
	expect_end(pair.fd);
	assert_returns(take_error(pair.fd), 0);
}

static void shutdown_write_still_receives(void)
{
	struct pair pair = pair_open();

	send_text(pair.fd, "request");
	assert_returns(shutdown(pair.fd, SHUT_WR), 0);
	expect_text(pair.peer, "request");
	expect_end(pair.peer);
	send_text(pair.peer, "reply");
	must(close(pair.peer));
	expect_text(pair.fd, "reply");
	expect_end(pair.fd);
}

static void half_closed_peer_still_receives(void)
{
	struct pair pair = pair_open();

	must(shutdown(pair.peer, SHUT_WR));
	expect_end(pair.fd);
	struct task *reader = task_start(stream_drain, pair.peer);

	stream_send(pair.fd, 0, MIB);
	must(close(pair.fd));
	assert_returns(task_finish(reader), MIB);
}

static void shutdown_read_gives_the_end_at_once(void)
{
	struct pair pair = pair_open();

	assert_returns(shutdown(pair.fd, SHUT_RD), 0);
	assert_returns(call_recv(pair.fd), 0);
	assert_quiet(pair.peer, POLLIN);
	send_text(pair.fd, "still open");
	expect_text(pair.peer, "still open");
}

static void shutdown_read_drops_no_data(void)
{
	struct pair pair = pair_holding("before");

	assert_returns(shutdown(pair.fd, SHUT_RD), 0);
	deliver(pair, "after");
	expect_text(pair.fd, "beforeafter");
	expect_end(pair.fd);
}

static void shutdown_both(void)
{
	struct pair pair = pair_holding("kept");

	assert_returns(shutdown(pair.fd, SHUT_RDWR), 0);
	assert_fails(send_byte(pair.fd), EPIPE);
	expect_end(pair.peer);
	expect_text(pair.fd, "kept");
	expect_end(pair.fd);
}

static void data_after_shutdown_both_resets(void)
{
	struct pair pair = pair_open();

	must(shutdown(pair.fd, SHUT_RDWR));
	expect_end(pair.peer);
	send_text(pair.peer, "unwanted");
	await_reset(pair.peer);
	assert_was_reset(pair.fd);
}

static void shutdown_can_be_repeated(void)
{
	struct pair pair = pair_open();

	assert_returns(shutdown(pair.fd, SHUT_WR), 0);
	expect_end(pair.peer);
	assert_returns(shutdown(pair.fd, SHUT_WR), 0);
	assert_returns(shutdown(pair.fd, SHUT_RD), 0);
}

static void shutdown_rejects_a_bad_direction(void)
{
	struct pair pair = pair_open();

	assert_fails(shutdown(pair.fd, 3), EINVAL);
	assert_fails(shutdown(pair.fd, -1), EINVAL);
	assert_talks(pair.fd, pair.peer);
}

static void shutdown_after_both_fins_gives_enotconn(void)
{
	struct pair pair = pair_open();

	must(shutdown(pair.fd, SHUT_WR));
	expect_end(pair.peer);
	peer_finishes(pair);
	await(shutdown(pair.fd, SHUT_WR) != 0);
	assert_fails(shutdown(pair.fd, SHUT_WR), ENOTCONN);
}

static void shutdown_after_a_reset_gives_enotconn(void)
{
	struct pair pair = pair_open();

	peer_resets(pair);
	assert_fails(shutdown(pair.fd, SHUT_RDWR), ENOTCONN);
}

static void both_ends_finish_at_once(void)
{
	struct pair pair = pair_open();

	must(shutdown(pair.fd, SHUT_WR));
	must(shutdown(pair.peer, SHUT_WR));
	expect_end(pair.fd);
	expect_end(pair.peer);
	assert_mask(pair.fd, HUNG_UP);
}

static void close_with_unread_data_resets(void)
{
	struct pair pair = pair_holding("unread");

	assert_returns(close(pair.fd), 0);
	assert_was_reset(pair.peer);
}

static void data_after_close_resets(void)
{
	struct pair pair = pair_open();

	must(close(pair.fd));
	expect_end(pair.peer);
	send_text(pair.peer, "too late");
	await_reset(pair.peer);
	assert_returns(take_error(pair.peer), EPIPE);
}

static void zero_linger_resets(void)
{
	struct pair pair = pair_open();

	abort_connection(pair.fd);
	assert_was_reset(pair.peer);
}

static void zero_linger_resets_a_full_connection(void)
{
	struct pair pair = pair_open();

	stream_fill(pair.fd, 0);
	abort_connection(pair.fd);
	await_reset(pair.peer);
	assert_returns(take_error(pair.peer), ECONNRESET);
}

static void positive_linger_closes_in_order(void)
{
	struct linger linger = { .l_onoff = 1, .l_linger = 5 };
	struct pair pair = pair_open();

	must(setsockopt(pair.fd, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger)));
	send_text(pair.fd, "last");
	assert_returns(close(pair.fd), 0);
	expect_text(pair.peer, "last");
	expect_end(pair.peer);
}

static void recv_reports_a_reset_once(void)
{
	struct pair pair = pair_open();

	peer_resets(pair);
	assert_fails(call_recv(pair.fd), ECONNRESET);
	assert_returns(call_recv(pair.fd), 0);
	assert_fails(send_byte(pair.fd), EPIPE);
}

static void send_reports_a_reset_once_without_sigpipe(void)
{
	struct pair pair = pair_open();

	count_signal(SIGPIPE, 0);
	peer_resets(pair);
	assert_fails(write(pair.fd, "x", 1), ECONNRESET);
	assert_int_equal(signals_counted(), 0);
	assert_fails(write(pair.fd, "x", 1), EPIPE);
	assert_int_equal(signals_counted(), 1);
	assert_returns(call_recv(pair.fd), 0);
}

static void so_error_reports_a_reset_once(void)
{
	struct pair pair = pair_open();

	peer_resets(pair);
	assert_returns(take_error(pair.fd), ECONNRESET);
	assert_returns(take_error(pair.fd), 0);
	assert_returns(call_recv(pair.fd), 0);
}

static void data_before_a_reset_can_be_read(void)
{
	struct pair pair = pair_holding("before");

	peer_resets(pair);
	expect_text(pair.fd, "before");
	assert_fails(call_recv(pair.fd), ECONNRESET);
}

static void send_to_a_closed_peer_works_once(void)
{
	struct pair pair = pair_open();

	peer_finishes(pair);
	assert_returns(send_byte(pair.fd), 1);
	await_reset(pair.fd);
	assert_fails(send_byte(pair.fd), EPIPE);
}

static void reset_after_a_fin_reads_as_the_end(void)
{
	struct pair pair = pair_open();

	must(shutdown(pair.peer, SHUT_WR));
	expect_end(pair.fd);
	peer_resets(pair);
	assert_returns(call_recv(pair.fd), 0);
	assert_returns(take_error(pair.fd), EPIPE);
}

static void every_send_form_raises_sigpipe(void)
{
	struct iovec vector = { "x", 1 };
	struct msghdr message = { .msg_iov = &vector, .msg_iovlen = 1 };
	int fd = broken_pipe();

	assert_fails(write(fd, "x", 1), EPIPE);
	assert_fails(writev(fd, &vector, 1), EPIPE);
	assert_fails(send(fd, "x", 1, 0), EPIPE);
	assert_fails(sendto(fd, "x", 1, 0, NULL, 0), EPIPE);
	assert_fails(sendmsg(fd, &message, 0), EPIPE);
	assert_int_equal(signals_counted(), 5);
}

static void nosignal_suppresses_sigpipe(void)
{
	struct msghdr message = { .msg_iov = &(struct iovec){ "x", 1 }, .msg_iovlen = 1 };
	int fd = broken_pipe();

	assert_fails(send_byte(fd), EPIPE);
	assert_fails(sendmsg(fd, &message, MSG_NOSIGNAL), EPIPE);
	assert_int_equal(signals_counted(), 0);
}

static void empty_send_on_a_broken_pipe_fails(void)
{
	assert_fails(send(broken_pipe(), "", 0, 0), EPIPE);
	assert_int_equal(signals_counted(), 1);
}

static void sigpipe_goes_to_the_sending_thread(void)
{
	int fd = broken_pipe();
	sigset_t pipe_signal;

	/* A signal sent to the whole process would be handled by this other thread. */
	task_block(call_recv, fd);
	sigemptyset(&pipe_signal);
	sigaddset(&pipe_signal, SIGPIPE);
	assert_returns(pthread_sigmask(SIG_BLOCK, &pipe_signal, NULL), 0);
	assert_fails(write(fd, "x", 1), EPIPE);
	assert_quiet(fd, POLLIN);
	assert_int_equal(signals_counted(), 0);
	assert_returns(sigtimedwait(&pipe_signal, NULL, &(struct timespec){ 0 }), SIGPIPE);
}

static const struct suite_case cases[] = {
	CASE(close_sends_data_then_fin),
	CASE(close_delivers_a_full_buffer),
	CASE(fin_waits_behind_a_closed_window),
	CASE(end_of_stream_repeats),
	CASE(shutdown_write_still_receives),
	CASE(half_closed_peer_still_receives),
	CASE(shutdown_read_gives_the_end_at_once),
	CASE(shutdown_read_drops_no_data),
	CASE(shutdown_both),
	CASE(data_after_shutdown_both_resets),
	CASE(shutdown_can_be_repeated),
	CASE(shutdown_rejects_a_bad_direction),
	CASE(shutdown_after_both_fins_gives_enotconn),
	CASE(shutdown_after_a_reset_gives_enotconn),
	CASE(both_ends_finish_at_once),
	CASE(close_with_unread_data_resets),
	CASE(data_after_close_resets),
	CASE(zero_linger_resets),
	CASE(zero_linger_resets_a_full_connection),
	CASE(positive_linger_closes_in_order),
	CASE(recv_reports_a_reset_once),
	CASE(send_reports_a_reset_once_without_sigpipe),
	CASE(so_error_reports_a_reset_once),
	CASE(data_before_a_reset_can_be_read),
	CASE(send_to_a_closed_peer_works_once),
	CASE(reset_after_a_fin_reads_as_the_end),
	CASE(every_send_form_raises_sigpipe),
	CASE(nosignal_suppresses_sigpipe),
	CASE(empty_send_on_a_broken_pipe_fails),
	CASE(sigpipe_goes_to_the_sending_thread),
};

GROUP(closing, cases);
