/* On accel's sockets a large receive borrows chunks, and a send of them queues references. */
#include "../suite.h"

#define PIECE MIB

static char *bytes;
/* What receive() is sent in place of the source, if anything. */
static const char *message;

static long send_source(int fd)
{
	assert_returns(send(fd, message ?: source_bytes + 1, PIECE, 0), PIECE);
	return 0;
}

/* Fills the buffer with the source from offset 1, through the connection. */
static char *receive(struct pair pair, char *to)
{
	struct task *sender = task_start(send_source, pair.peer);

	for (size_t have = 0; have < PIECE;) {
		/* Wait for enough bytes, since a small read would borrow nothing. */
		await(unread_bytes(pair.fd) >= (int)MIN(PIECE - have, 16 * KIB));
		have += must(recv(pair.fd, to + have, PIECE - have, 0));
	}
	task_finish(sender);
	return to;
}

static struct pair pair_with_received_bytes(void)
{
	struct pair pair = pair_open();

	bytes = receive(pair, map_pages(PIECE));
	assert_lazy(bytes, PIECE);
	return pair;
}

/* Other bytes pass through every chunk that has been given back. */
static void recycle_chunks(void)
{
	struct pair pair = pair_open();
	struct task *drain = task_start(call_drain, pair.fd);

	stream_send(pair.peer, 0, 16 * MIB);
	must(close(pair.peer));
	assert_returns(task_finish(drain), 16 * MIB);
}

/* Sends the buffer over and over until the connection is full. Returns the count. */
static size_t send_until_full(int fd)
{
	size_t sent = 0;
	ssize_t count;

	while ((count = send(fd, bytes + sent % PIECE, PIECE - sent % PIECE, MSG_DONTWAIT)) > 0) {
		sent += count;
		assert_true(sent < BEYOND_BUFFERS);
	}
	check_fails(HERE, "send on a full socket", count, EAGAIN);
	return sent;
}

static void expect_repeats(int fd, size_t total)
{
	char *got = map_with(PIECE, MAP_SHARED | MAP_ANONYMOUS, -1);

	for (size_t have = 0; have < total; have += PIECE) {
		size_t length = MIN(total - have, PIECE);

		assert_returns(recv(fd, got, length, MSG_WAITALL), length);
		assert_reads(got, 1, length);
	}
}

static void outlive_their_connection(void)
{
	struct pair pair = pair_with_received_bytes();

	abort_connection(pair.fd);
	must(close(pair.peer));
	recycle_chunks();
	assert_holds(bytes, 1, PIECE);
}

static void stores_do_not_reach_a_copy(void)
{
	struct pair pair = pair_with_received_bytes();
	char *copy = memcpy(map_pages(PIECE), bytes, PIECE);

	memset(bytes, 7, PIECE);
	stream_send(pair.peer, 0, 100);
	stream_expect(pair.fd, 0, 100);
	recycle_chunks();
	assert_holds(copy, 1, PIECE);
	assert_filled(bytes, 7, PIECE);
}

static void sent_then_overwritten(void)
{
	struct pair pair = pair_with_received_bytes();
	size_t sent = send_until_full(pair.fd);

	memset(bytes, 0, PIECE / 2);
	read_into(bytes + PIECE / 2, 9, PIECE / 2);
	recycle_chunks();
	expect_repeats(pair.peer, sent);
}

static void sent_on_several_connections(void)
{
	struct pair first = pair_with_received_bytes(), second = pair_open(), third = pair_open();
	size_t sent = send_until_full(second.fd);

	send_until_full(third.fd);
	expect_repeats(first.peer, send_until_full(first.fd));
	must(munmap(bytes, PIECE));
	abort_connection(third.fd);
	recycle_chunks();
	expect_repeats(second.peer, sent);
}

/* Each small write must go after the reference before it, and not into the borrowed chunk. */
static void small_writes_between_references(void)
{
	struct pair pair = pair_with_received_bytes();
	const size_t part = 30 * KIB + 1;
	char *got = map_pages(SIZE);

	for (size_t at = 0; at + part < PIECE; at += part) {
		assert_returns(write(pair.fd, bytes + at, part), part);
		send_text(pair.fd, "between");
		assert_returns(recv(pair.peer, got, part, MSG_WAITALL), part);
		assert_writes(got, 1 + at, part);
		expect_text(pair.peer, "between");
	}
	assert_holds(bytes, 1, PIECE);
}

static _Atomic long *sent_by_child;

static void receive_send_and_exit(int fd)
{
	pair_with_received_bytes();
	*sent_by_child = send_until_full(fd);
	exit(EXIT_SUCCESS);
}

static void sender_exits_first(void)
{
	struct pair pair = pair_open();

	sent_by_child = shared_counter();
	child_finish(child_start(receive_send_and_exit, pair.fd));
	must(close(pair.fd));
	recycle_chunks();
	expect_repeats(pair.peer, *sent_by_child);
	expect_end(pair.peer);
}

static void receive_send_and_idle(int fd)
{
	pair_with_received_bytes();
	*sent_by_child = send_until_full(fd);
	child_idles(fd);
}

static void sender_is_killed_first(void)
{
	struct pair pair = pair_with_received_bytes();

	sent_by_child = shared_counter();
	pid_t child = child_start(receive_send_and_idle, pair.fd);

	await(*sent_by_child > 0);
	child_kill(child);
	recycle_chunks();
	expect_repeats(pair.peer, *sent_by_child);
}

static void check_after_step(int step)
{
	step_await(step);
	assert_holds(bytes, 1, PIECE);
}

static void parent_recycles_after_fork(void)
{
	struct pair pair = pair_with_received_bytes();
	pid_t child = child_start(check_after_step, 1);

	must(munmap(bytes, PIECE));
	must(close(pair.fd));
	recycle_chunks();
	step_reach(1);
	child_finish(child);
}

static void drop_and_recycle(int unused)
{
	(void)unused;
	must(munmap(bytes, PIECE));
	recycle_chunks();
}

static void children_drop_their_share(void)
{
	pair_with_received_bytes();
	child_finish(child_start(drop_and_recycle, -1));
	child_kill(child_block(child_idles, -1));
	recycle_chunks();
	assert_holds(bytes, 1, PIECE);
}

static void start_a_checker(int step)
{
	pair_with_received_bytes();
	child_start(check_after_step, step);
	exit(EXIT_SUCCESS);
}

static void borrower_exits_before_its_child_reads(void)
{
	int status;

	must(prctl(PR_SET_CHILD_SUBREAPER, 1));
	pair_open();
	child_finish(child_start(start_a_checker, 1));
	recycle_chunks();
	step_reach(1);
	must(wait(&status));
	assert_int_equal(status, 0);
}

/* The connection goes back to the kernel with a borrowed chunk half read, and references unsent. */
static void handed_back(void)
{
	struct pair pair = pair_with_received_bytes();
	size_t sent = send_until_full(pair.fd);
	const size_t part = 20 * KIB;
	char *halves = map_pages(SIZE);

	assert_returns(send(pair.peer, source_bytes + 2, 2 * part, 0), 2 * part);
	await(unread_bytes(pair.fd) == (int)(2 * part));
	assert_returns(read(pair.fd, halves, part), part);
	hand_back(pair.fd, by_option);
	recycle_chunks();
	assert_returns(recv(pair.fd, halves + part, part, MSG_WAITALL), part);
	expect_repeats(pair.peer, sent);
	expect_repeats(pair.peer, send_until_full(pair.fd));
	assert_holds(halves, 2, 2 * part);
	assert_holds(bytes, 1, PIECE);
}

/* The driver names the daemon that it has started for this case. */
static void outlive_the_daemon(void)
{
	const char *daemon = getenv("DAEMON_TO_KILL");
	struct pair pair = pair_with_received_bytes();

	if (daemon) {
		must(kill((pid_t)strtol(daemon, NULL, 10), SIGKILL));
		await_events(pair.fd, POLLHUP);
		placement.expect_accel = false;
	}
	recycle_chunks();
	child_finish(child_start(check_after_step, 0));
	assert_holds(bytes, 1, PIECE);
}

static void keeps_more_than_the_pool(void)
{
	const size_t total = 600 * MIB;
	struct pair pairs[] = { pair_open(), pair_open() };

	bytes = map_pages(total);
	for (size_t at = 0; at < total; at += PIECE)
		receive(pairs[at / PIECE % 2], bytes + at);
	assert_undisturbed(pair_open());
	for (size_t at = 0; at < total; at += PIECE)
		assert_writes(bytes + at, 1, PIECE);
}

static void receive_a_secret(void)
{
	message = mmap(NULL, PIECE, PROT_READ, MAP_PRIVATE, secret_file(PIECE), 0);
	assert_true(message != MAP_FAILED);
	pair_with_received_bytes();
}

/* A sender in this process leaves a copy of its own, as it would in the kernel. */
static void wiped(void)
{
	receive_a_secret();
	size_t before = secrets_in_all_memory();

	explicit_bzero(bytes, PIECE);
	assert_in_range(secrets_in_all_memory(), 0, before - PIECE / SECRET_BYTES * 3 / 4);
}

static void wiped_after_a_peek(void)
{
	struct pair pair = pair_open();
	const size_t part = 48 * KIB;

	bytes = map_pages(SIZE);
	assert_returns(send(pair.peer, source_bytes + 2, part, 0), part);
	await(unread_bytes(pair.fd) == (int)part);
	assert_returns(recv(pair.fd, bytes, part, MSG_PEEK), part);
	explicit_bzero(bytes, part);
	assert_returns(recv(pair.fd, bytes, part, 0), part);
	assert_holds(bytes, 2, part);
}

static void wipe_in_child(int unused)
{
	(void)unused;
	explicit_bzero(bytes, PIECE);
}

static void wiped_by_a_relative(void)
{
	pair_with_received_bytes();
	child_finish(child_start(wipe_in_child, -1));
	pid_t child = child_start(check_after_step, 1);

	explicit_bzero(bytes, PIECE);
	step_reach(1);
	child_finish(child);
}

static void receive_overwrite_and_abort(int unused)
{
	(void)unused;
	receive_a_secret();
	must(munmap((void *)message, PIECE));
	read_into(bytes, 0, PIECE);
	abort();
}

/*
 * The arena must stay out of a core dump: it holds old traffic, and dumping it would fill its
 * holes.
 */
static void stay_out_of_the_core(void)
{
	cores_enable();
	pair_with_received_bytes();
	struct core core = core_collect(child_start(receive_overwrite_and_abort, -1), SIGABRT);

	assert_in_range(secrets_in(core.file, core.size), 0, 64);
	assert_in_range(core.size, 0, 64 * MIB);
}

static const struct suite_case cases[] = {
	CASE(outlive_their_connection),
	CASE(stores_do_not_reach_a_copy),
	CASE(sent_then_overwritten),
	CASE(sent_on_several_connections),
	CASE(small_writes_between_references),
	CASE(sender_exits_first),
	CASE(sender_is_killed_first),
	CASE(parent_recycles_after_fork),
	CASE(children_drop_their_share),
	CASE(borrower_exits_before_its_child_reads),
	CASE(handed_back),
	CASE(outlive_the_daemon),
	CASE(keeps_more_than_the_pool),
	CASE(wiped),
	CASE(wiped_after_a_peek),
	CASE(wiped_by_a_relative),
	CASE(stay_out_of_the_core),
};

GROUP(chunks, cases);
