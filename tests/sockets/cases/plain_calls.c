/*
 * The boundary cases of a plain request and reply: a read of contiguous bytes, and a small write
 * when all earlier ones are acknowledged. Over a network device the shim has a short cut for each.
 */
#include "../suite.h"

enum {
	CHUNK = 2048, /* the most that either short cut moves in a small buffer */
};

static const size_t sizes[] = { 1, CHUNK - 1, CHUNK, CHUNK + 1, 1, 20 * CHUNK, CHUNK, 1, 1 };

static char got[20 * CHUNK + 1];

static void await_acknowledgement(struct pair pair)
{
	/* Linux would otherwise delay the acknowledgement. */
	set_int_option(pair.peer, IPPROTO_TCP, TCP_QUICKACK, 1);
	await(queued_bytes(pair.fd) == 0);
}

/* A connection that has had one request and its reply, and so has buffers to use again. */
static struct pair pair_in_use(void)
{
	struct pair pair = pair_open();

	assert_talks(pair.fd, pair.peer);
	await_acknowledgement(pair);
	return pair;
}

static void arrive(struct pair pair, size_t offset, size_t length)
{
	int waiting = unread_bytes(pair.fd);

	stream_send(pair.peer, offset, length);
	await(unread_bytes(pair.fd) == waiting + (int)length);
}

/* One read with this much room gives these bytes, and writes no others. */
static void assert_reads(int fd, size_t room, size_t offset, size_t length)
{
	got[length] = '!';
	assert_returns(read(fd, got, room), (long)length);
	stream_check(got, offset, length);
	assert_int_equal(got[length], '!');
}

static void replies_of_changing_sizes(void)
{
	struct pair pair = pair_open();
	size_t offset = 0;

	for (size_t i = 0; i < COUNT(sizes); offset += sizes[i++]) {
		stream_send(pair.fd, offset, sizes[i]);
		stream_expect(pair.peer, offset, sizes[i]);
		await_acknowledgement(pair);
	}
}

static void requests_of_changing_sizes(void)
{
	struct pair pair = pair_open();
	size_t offset = 0;

	for (size_t i = 0; i < COUNT(sizes); offset += sizes[i++]) {
		arrive(pair, offset, sizes[i]);
		assert_reads(pair.fd, sizeof(got), offset, sizes[i]);
	}
}

static void reads_up_to_and_across_the_end_of_a_buffer(void)
{
	const size_t total = CHUNK + 500;
	struct pair pair = pair_open();
	size_t offset = 0;

	for (size_t first = CHUNK - 1; first <= CHUNK + 1; first++, offset += total) {
		arrive(pair, offset, 1000);
		arrive(pair, offset + 1000, total - 1000);
		assert_reads(pair.fd, first, offset, first);
		assert_reads(pair.fd, sizeof(got), offset + first, total - first);
	}
}

static void a_reply_does_not_overwrite_one_that_waits(void)
{
	struct pair pair = pair_in_use();

	set_int_option(pair.fd, IPPROTO_TCP, TCP_CORK, 1);
	send_text(pair.fd, "first");
	send_text(pair.fd, "second");
	set_int_option(pair.fd, IPPROTO_TCP, TCP_CORK, 0);
	expect_text(pair.peer, "firstsecond");
}

static void the_low_water_mark_holds_a_read_until_it_is_met(void)
{
	struct pair pair = pair_in_use();

	set_int_option(pair.fd, SOL_SOCKET, SO_RCVLOWAT, 5);
	deliver(pair, "1234");
	struct task *reader = task_block(call_recv, pair.fd);

	send_text(pair.peer, "56789");
	assert_returns(task_finish(reader), 9);
	arrive(pair, 0, 5);
	assert_reads(pair.fd, sizeof(got), 0, 5);
	/* A read whose buffer is exactly as long as the data. */
	arrive(pair, 0, 3);
	assert_reads(pair.fd, 3, 0, 3);
}

static void small_reads_drain_a_full_socket(void)
{
	const size_t piece = 128, total = MIB;
	struct pair pair = pair_open();

	for (size_t offset = 0, end = 0; offset < total; offset += piece) {
		if (end < offset + piece)
			end = stream_fill(pair.peer, end);
		stream_expect(pair.fd, offset, piece);
	}
}

static void a_null_buffer_moves_nothing(void)
{
	struct pair pair = pair_in_use();
	void *volatile nowhere = NULL;

	deliver(pair, "kept");
	assert_fails(read(pair.fd, nowhere, 4), EFAULT);
	assert_fails(write(pair.fd, nowhere, 4), EFAULT);
	expect_text(pair.fd, "kept");
	assert_talks(pair.fd, pair.peer);
}

static void no_reply_after_a_shutdown(void)
{
	struct pair pair = pair_in_use();

	count_signal(SIGPIPE, 0);
	must(shutdown(pair.fd, SHUT_WR));
	assert_fails(write(pair.fd, "x", 1), EPIPE);
	assert_int_equal(signals_counted(), 1);
	expect_end(pair.peer);
}

static void a_reply_meets_a_reset(void)
{
	struct pair pair = pair_in_use();

	peer_resets(pair);
	assert_fails(send(pair.fd, "x", 1, MSG_NOSIGNAL), ECONNRESET);
	assert_fails(send(pair.fd, "x", 1, MSG_NOSIGNAL), EPIPE);
}

static void a_last_request_gets_its_reply(void)
{
	struct pair pair = pair_in_use();

	send_text(pair.peer, "request");
	must(shutdown(pair.peer, SHUT_WR));
	await_events(pair.fd, POLLRDHUP);
	expect_text(pair.fd, "request");
	expect_end(pair.fd);
	send_text(pair.fd, "reply");
	expect_text(pair.peer, "reply");
}

static void only_a_new_request_is_an_edge(void)
{
	struct pair pair = pair_in_use();
	int set = watch_one(pair.fd, EPOLLIN | EPOLLET);

	deliver(pair, "ab");
	expect_event(set, pair.fd, EPOLLIN);
	expect_text(pair.fd, "a");
	send_text(pair.fd, "reply");
	expect_no_event(set);
	expect_text(pair.fd, "b");
	deliver(pair, "c");
	expect_event(set, pair.fd, EPOLLIN);
}

static void answer_one(int fd)
{
	expect_text(fd, "to child");
	send_text(fd, "from child");
}

static void parent_and_child_answer_in_turn(void)
{
	struct pair pair = pair_in_use();

	for (int round = 0; round < 3; round++) {
		deliver(pair, "to child");
		child_finish(child_start(answer_one, pair.fd));
		expect_text(pair.peer, "from child");
		await_acknowledgement(pair);
		assert_talks(pair.fd, pair.peer);
		await_acknowledgement(pair);
	}
}

static void threads_answer_each_request_once(void)
{
	struct pair pair = pair_open();
	struct task *servers[] = { task_start(call_echo, pair.fd), task_start(call_echo, pair.fd) };
	const long rounds = 500;

	for (long round = 0; round < rounds; round++) {
		stream_send(pair.peer, round, 1);
		stream_expect(pair.peer, round, 1);
	}
	must(shutdown(pair.peer, SHUT_WR));
	assert_returns(task_finish(servers[0]) + task_finish(servers[1]), rounds);
}

static const struct suite_case cases[] = {
	CASE(replies_of_changing_sizes),
	CASE(requests_of_changing_sizes),
	CASE(reads_up_to_and_across_the_end_of_a_buffer),
	CASE(a_reply_does_not_overwrite_one_that_waits),
	CASE(the_low_water_mark_holds_a_read_until_it_is_met),
	CASE(small_reads_drain_a_full_socket),
	CASE(a_null_buffer_moves_nothing),
	CASE(no_reply_after_a_shutdown),
	CASE(a_reply_meets_a_reset),
	CASE(a_last_request_gets_its_reply),
	CASE(only_a_new_request_is_an_edge),
	CASE(parent_and_child_answer_in_turn),
	CASE(threads_answer_each_request_once),
};

GROUP(plain_calls, cases);
