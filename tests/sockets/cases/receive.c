/* The read and recv families. */
#include "../suite.h"

#include <limits.h>

static char got[64];

/* The call read this text into `got`. */
#define assert_reads(call, text)                        \
	do {                                            \
		memset(got, 0, sizeof(got));            \
		assert_returns(call, sizeof(text) - 1); \
		assert_string_equal(got, text);         \
	} while (0)

static long call_recv_all_8(int fd)
{
	return recv(fd, got, 8, MSG_WAITALL);
}

static long call_peek_all_8(int fd)
{
	return recv(fd, got, 8, MSG_WAITALL | MSG_PEEK);
}

static long call_send_8_mib(int fd)
{
	stream_send(fd, 0, 8 * MIB);
	return shutdown(fd, SHUT_WR);
}

static void read_returns_what_is_there(void)
{
	assert_reads(read(pair_holding("hello").fd, got, sizeof(got)), "hello");
}

static void short_buffer_leaves_the_rest(void)
{
	int fd = pair_holding("hello").fd;

	assert_reads(read(fd, got, 2), "he");
	assert_reads(recv(fd, got, sizeof(got), 0), "llo");
}

static void separate_sends_run_together(void)
{
	struct pair pair = pair_holding("one");

	deliver(pair, "two");
	deliver(pair, "three");
	assert_reads(read(pair.fd, got, sizeof(got)), "onetwothree");
}

static void dontwait_applies_to_one_call(void)
{
	struct pair pair = pair_open();

	assert_fails(recv(pair.fd, got, 1, MSG_DONTWAIT), EAGAIN);
	struct task *reader = task_block(call_recv, pair.fd);

	send_text(pair.peer, "x");
	assert_returns(task_finish(reader), 1);
}

static void every_form_gives_eagain_when_empty(void)
{
	struct iovec vector = { got, sizeof(got) };
	struct msghdr message = { .msg_iov = &vector, .msg_iovlen = 1 };
	int fd = pair_open().fd;

	set_nonblocking(fd, true);
	assert_fails(read(fd, got, 1), EAGAIN);
	assert_fails(readv(fd, &vector, 1), EAGAIN);
	assert_fails(recv(fd, got, 1, MSG_PEEK), EAGAIN);
	assert_fails(recv(fd, got, 1, MSG_WAITALL), EAGAIN);
	assert_fails(recvfrom(fd, got, 1, 0, NULL, NULL), EAGAIN);
	assert_fails(recvmsg(fd, &message, 0), EAGAIN);
}

static void zero_length_read_does_not_wait(void)
{
	int fd = pair_open().fd;

	assert_returns(read(fd, got, 0), 0);
	assert_returns(readv(fd, &(struct iovec){ got, 0 }, 1), 0);
	assert_returns(readv(fd, &(struct iovec){ got, 1 }, 0), 0);
}

static void zero_length_recv_needs_data_and_takes_none(void)
{
	struct pair pair = pair_open();

	assert_fails(recv(pair.fd, got, 0, MSG_DONTWAIT), EAGAIN);
	deliver(pair, "kept");
	assert_returns(recv(pair.fd, got, 0, 0), 0);
	expect_text(pair.fd, "kept");
}

static void peek_takes_nothing(void)
{
	int fd = pair_holding("hello").fd;

	assert_reads(recv(fd, got, 2, MSG_PEEK), "he");
	assert_reads(recv(fd, got, sizeof(got), MSG_PEEK), "hello");
	assert_mask(fd, READABLE | WRITABLE);
	assert_reads(read(fd, got, sizeof(got)), "hello");
}

static void peek_follows_reads_and_arrivals(void)
{
	struct pair pair = pair_holding("abcd");

	expect_text(pair.fd, "ab");
	deliver(pair, "ef");
	assert_reads(recv(pair.fd, got, sizeof(got), MSG_PEEK), "cdef");
}

static void peek_spans_many_segments(void)
{
	static char bytes[20000];
	struct pair pair = pair_open();

	stream_send(pair.peer, 0, sizeof(bytes));
	await(unread_bytes(pair.fd) == sizeof(bytes));
	assert_returns(recv(pair.fd, bytes, sizeof(bytes), MSG_PEEK), sizeof(bytes));
	stream_check(bytes, 0, sizeof(bytes));
	stream_expect(pair.fd, 0, sizeof(bytes));
}

static void peek_sees_the_end(void)
{
	struct pair pair = pair_open();

	peer_finishes(pair);
	assert_returns(recv(pair.fd, got, 1, MSG_PEEK), 0);
}

static void waitall_waits_for_the_rest(void)
{
	struct pair pair = pair_holding("abc");
	struct task *reader = task_block(call_recv_all_8, pair.fd);

	send_text(pair.peer, "de");
	assert_still_blocked(reader);
	send_text(pair.peer, "fghij");
	assert_returns(task_finish(reader), 8);
	assert_string_equal(got, "abcdefgh");
	expect_text(pair.fd, "ij");
}

static void waitall_is_cut_short_by_a_fin(void)
{
	struct pair pair = pair_holding("abc");
	struct task *reader = task_block(call_recv_all_8, pair.fd);

	peer_finishes(pair);
	assert_returns(task_finish(reader), 3);
	expect_end(pair.fd);
}

static void waitall_cut_short_by_a_reset_keeps_the_error(void)
{
	struct pair pair = pair_holding("abc");
	struct task *reader = task_block(call_recv_all_8, pair.fd);

	abort_connection(pair.peer);
	assert_returns(task_finish(reader), 3);
	assert_fails(call_recv(pair.fd), ECONNRESET);
}

static void dontwait_overrides_waitall(void)
{
	assert_reads(recv(pair_holding("abc").fd, got, 8, MSG_WAITALL | MSG_DONTWAIT), "abc");
}

static void waitall_with_peek(void)
{
	struct pair pair = pair_holding("abc");
	struct task *reader = task_block(call_peek_all_8, pair.fd);

	send_text(pair.peer, "defgh");
	assert_returns(task_finish(reader), 8);
	assert_string_equal(got, "abcdefgh");
	expect_text(pair.fd, "abcdefgh");
}

static void waitall_beyond_the_window(void)
{
	static char bytes[8 * MIB];
	struct pair pair = pair_open();
	struct task *sender = task_start(call_send_8_mib, pair.peer);

	assert_returns(recv(pair.fd, bytes, sizeof(bytes), MSG_WAITALL), sizeof(bytes));
	stream_check(bytes, 0, sizeof(bytes));
	assert_returns(task_finish(sender), 0);
}

static void trunc_discards_without_copying(void)
{
	int fd = pair_holding("abcdefg").fd;

	assert_returns(recv(fd, got, 2, MSG_TRUNC), 2);
	assert_string_equal(got, "");
	assert_returns(recv(fd, NULL, 2, MSG_TRUNC), 2);
	expect_text(fd, "efg");
}

static void trunc_with_peek_only_counts(void)
{
	int fd = pair_holding("abcde").fd;

	assert_returns(recv(fd, got, sizeof(got), MSG_TRUNC | MSG_PEEK), 5);
	assert_string_equal(got, "");
	expect_text(fd, "abcde");
}

static void readv_scatters_past_empty_entries(void)
{
	struct iovec vectors[] = { { got + 4, 2 }, { NULL, 0 }, { got, 4 }, { got + 6, 20 } };

	assert_reads(readv(pair_holding("abcdefgh").fd, vectors, COUNT(vectors)), "cdefabgh");
}

static void readv_takes_up_to_iov_max(void)
{
	static struct iovec vectors[IOV_MAX + 1];
	static char bytes[IOV_MAX + 1];
	struct msghdr message = { .msg_iov = vectors, .msg_iovlen = COUNT(vectors) };
	struct pair pair = pair_open();

	for (size_t i = 0; i < COUNT(vectors); i++)
		vectors[i] = (struct iovec){ bytes + i, 1 };
	stream_send(pair.peer, 0, sizeof(bytes));
	await(unread_bytes(pair.fd) == sizeof(bytes));
	assert_fails(readv(pair.fd, vectors, IOV_MAX + 1), EINVAL);
	assert_fails(recvmsg(pair.fd, &message, 0), EMSGSIZE);
	assert_returns(readv(pair.fd, vectors, IOV_MAX), IOV_MAX);
	stream_check(bytes, 0, IOV_MAX);
}

static void recvfrom_gives_no_address(void)
{
	struct sockaddr_in from = { .sin_port = 7 };
	socklen_t length = sizeof(from);
	int fd = pair_holding("abc").fd;

	assert_reads(recvfrom(fd, got, sizeof(got), 0, (struct sockaddr *)&from, &length), "abc");
	assert_int_equal(length, 0);
	assert_int_equal(from.sin_port, 7);
}

static void recvmsg_clears_its_outputs(void)
{
	struct sockaddr_storage from;
	struct cmsghdr control[4];
	struct iovec vectors[] = { { got, 1 }, { got + 1, 2 } };
	struct msghdr message = {
		.msg_name = &from,
		.msg_namelen = sizeof(from),
		.msg_iov = vectors,
		.msg_iovlen = COUNT(vectors),
		.msg_control = control,
		.msg_controllen = sizeof(control),
		.msg_flags = -1,
	};

	assert_reads(recvmsg(pair_holding("abcde").fd, &message, 0), "abc");
	assert_int_equal(message.msg_namelen, 0);
	assert_int_equal(message.msg_controllen, 0);
	assert_int_equal(message.msg_flags, 0);
}

static void recvmmsg_fills_messages_in_turn(void)
{
	struct iovec vectors[] = { { got, 3 }, { got + 3, 3 }, { got + 6, 3 } };
	struct mmsghdr messages[COUNT(vectors)] = { 0 };

	for (size_t i = 0; i < COUNT(vectors); i++)
		messages[i].msg_hdr = (struct msghdr){ .msg_iov = &vectors[i], .msg_iovlen = 1 };
	assert_returns(
		recvmmsg(pair_holding("abcde").fd, messages, COUNT(messages), MSG_WAITFORONE, NULL),
		2);
	assert_int_equal(messages[0].msg_len, 3);
	assert_int_equal(messages[1].msg_len, 2);
	assert_string_equal(got, "abcde");
}

static void error_queue_is_empty(void)
{
	int fd = pair_holding("abc").fd;

	assert_fails(recv(fd, got, sizeof(got), MSG_ERRQUEUE), EAGAIN);
	expect_text(fd, "abc");
}

static void fionread_counts_unread_bytes(void)
{
	struct pair pair = pair_open();

	assert_returns(unread_bytes(pair.fd), 0);
	deliver(pair, "abcde");
	expect_text(pair.fd, "ab");
	assert_returns(unread_bytes(pair.fd), 3);
	peer_finishes(pair);
	assert_returns(unread_bytes(pair.fd), 3);
	expect_text(pair.fd, "cde");
	assert_returns(unread_bytes(pair.fd), 0);
}

static void large_stream_is_exact(void)
{
	struct pair pair = pair_open();
	struct task *sender = task_start(call_send_8_mib, pair.peer);

	assert_returns(stream_drain(pair.fd), 8 * MIB);
	assert_returns(task_finish(sender), 0);
}

static void odd_read_sizes_are_exact(void)
{
	struct pair pair = pair_open();
	size_t offset = 0;

	task_start(call_send_8_mib, pair.peer);
	for (size_t size = 1; offset < 4 * MIB; size = size * 31 % 4099) {
		stream_expect(pair.fd, offset, size);
		offset += size;
	}
}

static void paused_reader_holds_the_sender_back(void)
{
	struct pair pair = pair_open();
	size_t offset = 0;

	for (int round = 0; round < 2; round++) {
		size_t end = stream_fill(pair.peer, offset);

		stream_expect(pair.fd, offset, end - offset);
		offset = end;
	}
	assert_fails(recv(pair.fd, got, 1, MSG_DONTWAIT), EAGAIN);
}

static void stalled_connection_starves_no_other(void)
{
	struct pair stalled = pair_open();
	struct pair lively = pair_open();
	size_t waiting = stream_fill(stalled.peer, 0);

	task_start(call_send_8_mib, lively.peer);
	assert_returns(stream_drain(lively.fd), 8 * MIB);
	stream_expect(stalled.fd, 0, waiting);
}

static const struct suite_case cases[] = {
	CASE(read_returns_what_is_there),
	CASE(short_buffer_leaves_the_rest),
	CASE(separate_sends_run_together),
	CASE(dontwait_applies_to_one_call),
	CASE(every_form_gives_eagain_when_empty),
	CASE(zero_length_read_does_not_wait),
	CASE(zero_length_recv_needs_data_and_takes_none),
	CASE(peek_takes_nothing),
	CASE(peek_follows_reads_and_arrivals),
	CASE(peek_spans_many_segments),
	CASE(peek_sees_the_end),
	CASE(waitall_waits_for_the_rest),
	CASE(waitall_is_cut_short_by_a_fin),
	CASE(waitall_cut_short_by_a_reset_keeps_the_error),
	CASE(dontwait_overrides_waitall),
	CASE(waitall_with_peek),
	CASE(waitall_beyond_the_window),
	CASE(trunc_discards_without_copying),
	CASE(trunc_with_peek_only_counts),
	CASE(readv_scatters_past_empty_entries),
	CASE(readv_takes_up_to_iov_max),
	CASE(recvfrom_gives_no_address),
	CASE(recvmsg_clears_its_outputs),
	CASE(recvmmsg_fills_messages_in_turn),
	CASE(error_queue_is_empty),
	CASE(fionread_counts_unread_bytes),
	CASE(large_stream_is_exact),
	CASE(odd_read_sizes_are_exact),
	CASE(paused_reader_holds_the_sender_back),
	CASE(stalled_connection_starves_no_other),
};

GROUP(receive, cases);
