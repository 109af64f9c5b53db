/* The write and send families. */
#include "../suite.h"

#include <limits.h>

static void write_and_send_share_one_stream(void)
{
	struct pair pair = pair_open();

	assert_returns(write(pair.fd, "one", 3), 3);
	assert_returns(send(pair.fd, "two", 3, 0), 3);
	assert_returns(sendto(pair.fd, "six", 3, MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0), 3);
	expect_text(pair.peer, "onetwosix");
}

static void destination_is_ignored(void)
{
	struct pair pair = pair_open();
	struct sockaddr_in other = peer_bound().address;

	assert_returns(sendto(pair.fd, "abc", 3, 0, (struct sockaddr *)&other, sizeof(other)), 3);
	expect_text(pair.peer, "abc");
}

static void zero_length_sends_nothing(void)
{
	struct pair pair = pair_open();

	assert_returns(write(pair.fd, "", 0), 0);
	assert_returns(send(pair.fd, NULL, 0, 0), 0);
	assert_returns(writev(pair.fd, &(struct iovec){ NULL, 0 }, 1), 0);
	assert_returns(sendmsg(pair.fd, &(struct msghdr){ 0 }, 0), 0);
	assert_quiet(pair.peer, POLLIN);
}

static void writev_gathers_past_empty_entries(void)
{
	struct iovec vectors[] = { { NULL, 0 }, { "ab", 2 }, { NULL, 0 }, { "cde", 3 } };
	struct pair pair = pair_open();

	assert_returns(writev(pair.fd, vectors, COUNT(vectors)), 5);
	expect_text(pair.peer, "abcde");
}

static void sendmsg_gathers_and_ignores_msg_flags(void)
{
	struct iovec vectors[] = { { "ab", 2 }, { "cde", 3 } };
	struct msghdr message = { .msg_iov = vectors, .msg_iovlen = 2, .msg_flags = MSG_OOB };
	struct pair pair = pair_open();

	assert_returns(sendmsg(pair.fd, &message, 0), 5);
	expect_text(pair.peer, "abcde");
	assert_carried(pair.fd);
}

static void sendmmsg_reports_each_length(void)
{
	struct mmsghdr messages[] = {
		{ .msg_hdr = { .msg_iov = &(struct iovec){ "ab", 2 }, .msg_iovlen = 1 } },
		{ .msg_hdr = { .msg_iov = &(struct iovec){ "cde", 3 }, .msg_iovlen = 1 } },
	};
	struct pair pair = pair_open();

	assert_returns(sendmmsg(pair.fd, messages, COUNT(messages), 0), 2);
	assert_int_equal(messages[0].msg_len, 2);
	assert_int_equal(messages[1].msg_len, 3);
	expect_text(pair.peer, "abcde");
}

static void writev_takes_up_to_iov_max(void)
{
	enum {
		PIECE = 4099,
		TOTAL = PIECE * IOV_MAX
	};
	static struct iovec vectors[IOV_MAX + 1];
	struct msghdr message = { .msg_iov = vectors, .msg_iovlen = COUNT(vectors) };
	char *bytes = stream_make(TOTAL + PIECE);
	struct pair pair = pair_open();
	struct task *reader = task_start(stream_drain, pair.peer);

	for (size_t i = 0; i < COUNT(vectors); i++)
		vectors[i] = (struct iovec){ bytes + i * PIECE, PIECE };
	assert_fails(writev(pair.fd, vectors, IOV_MAX + 1), EINVAL);
	assert_fails(sendmsg(pair.fd, &message, 0), EMSGSIZE);
	assert_returns(writev(pair.fd, vectors, IOV_MAX), TOTAL);
	must(shutdown(pair.fd, SHUT_WR));
	assert_returns(task_finish(reader), TOTAL);
}

static void negative_vector_length_gives_einval(void)
{
	struct iovec vectors[] = { { "ab", 2 }, { "cd", SIZE_MAX } };
	struct pair pair = pair_open();

	assert_fails(writev(pair.fd, vectors, COUNT(vectors)), EINVAL);
	assert_talks(pair.fd, pair.peer);
}

static void socket_has_no_file_position(void)
{
	int fd = pair_holding("abc").fd;
	char byte;

	assert_fails(pwrite(fd, "x", 1, 0), ESPIPE);
	assert_fails(pread(fd, &byte, 1, 0), ESPIPE);
	assert_fails(lseek(fd, 0, SEEK_CUR), ESPIPE);
}

static void more_is_flushed_by_a_plain_send(void)
{
	struct pair pair = pair_open();

	assert_returns(send(pair.fd, "head", 4, MSG_MORE), 4);
	send_text(pair.fd, "body");
	expect_text(pair.peer, "headbody");
}

static void more_is_flushed_by_close(void)
{
	struct pair pair = pair_open();

	assert_returns(send(pair.fd, "head", 4, MSG_MORE), 4);
	must(close(pair.fd));
	expect_text(pair.peer, "head");
	expect_end(pair.peer);
}

static void buffer_is_free_on_return(void)
{
	enum {
		SIZE = 8192
	};
	char *bytes = stream_make(SIZE);
	struct pair pair = pair_open();

	assert_returns(write(pair.fd, bytes, SIZE), SIZE);
	explicit_bzero(bytes, SIZE);
	stream_expect(pair.peer, 0, SIZE);
}

static void lone_send_after_an_idle_gap_arrives(void)
{
	struct pair pair = pair_open();

	for (int round = 0; round < 3; round++) {
		assert_quiet(pair.peer, POLLIN);
		send_text(pair.fd, "x");
		expect_text(pair.peer, "x");
	}
}

static void many_tiny_sends_are_exact(void)
{
	enum {
		TOTAL = 20000
	};
	struct pair pair = pair_open();
	struct task *reader = task_start(stream_drain, pair.peer);

	for (size_t offset = 0; offset < TOTAL; offset++)
		stream_send(pair.fd, offset, 1);
	must(close(pair.fd));
	assert_returns(task_finish(reader), TOTAL);
}

static void sizes_around_powers_of_two_are_exact(void)
{
	struct pair pair = pair_open();
	struct task *reader = task_start(stream_drain, pair.peer);
	char *bytes = stream_make(8 * MIB);
	size_t offset = 0;

	for (size_t power = 2; power <= MIB; power *= 2) {
		for (size_t size = power - 1; size <= power + 1; size++) {
			assert_returns(write(pair.fd, bytes + offset, size), (long)size);
			offset += size;
		}
	}
	must(close(pair.fd));
	assert_returns(task_finish(reader), (long)offset);
}

static void blocking_write_takes_everything(void)
{
	struct pair pair = pair_open();
	struct task *reader = task_start(stream_drain, pair.peer);

	assert_returns(write(pair.fd, stream_make(16 * MIB), 16 * MIB), 16 * MIB);
	must(close(pair.fd));
	assert_returns(task_finish(reader), 16 * MIB);
}

static void nonblocking_write_takes_a_part(void)
{
	struct pair pair = pair_open();

	set_nonblocking(pair.fd, true);
	int taken = must(write(pair.fd, stream_make(BEYOND_BUFFERS), BEYOND_BUFFERS));

	assert_in_range(taken, 1, BEYOND_BUFFERS - 1);
	must(shutdown(pair.fd, SHUT_WR));
	assert_returns(stream_drain(pair.peer), taken);
}

static void full_socket_recovers_when_the_peer_reads(void)
{
	struct pair pair = pair_open();
	size_t offset = 0;

	for (int round = 0; round < 2; round++) {
		size_t end = stream_fill(pair.fd, offset);

		stream_expect(pair.peer, offset, end - offset);
		await_events(pair.fd, POLLOUT);
		offset = end;
	}
}

static void full_socket_still_receives(void)
{
	struct pair pair = pair_open();

	stream_fill(pair.fd, 0);
	send_text(pair.peer, "against the flow");
	expect_text(pair.fd, "against the flow");
}

static void full_socket_starves_no_other(void)
{
	struct pair lively = pair_open();
	struct task *reader = task_start(stream_drain, lively.peer);

	stream_fill(pair_open().fd, 0);
	stream_send(lively.fd, 0, 8 * MIB);
	must(close(lively.fd));
	assert_returns(task_finish(reader), 8 * MIB);
}

static const struct suite_case cases[] = {
	CASE(write_and_send_share_one_stream),
	CASE(destination_is_ignored),
	CASE(zero_length_sends_nothing),
	CASE(writev_gathers_past_empty_entries),
	CASE(sendmsg_gathers_and_ignores_msg_flags),
	CASE(sendmmsg_reports_each_length),
	CASE(writev_takes_up_to_iov_max),
	CASE(negative_vector_length_gives_einval),
	CASE(socket_has_no_file_position),
	CASE(more_is_flushed_by_a_plain_send),
	CASE(more_is_flushed_by_close),
	CASE(buffer_is_free_on_return),
	CASE(lone_send_after_an_idle_gap_arrives),
	CASE(many_tiny_sends_are_exact),
	CASE(sizes_around_powers_of_two_are_exact),
	CASE(blocking_write_takes_everything),
	CASE(nonblocking_write_takes_a_part),
	CASE(full_socket_recovers_when_the_peer_reads),
	CASE(full_socket_still_receives),
	CASE(full_socket_starves_no_other),
};

GROUP(send, cases);
