/*
 * Two events happen a millisecond apart. epoll_wait() reports them in that order, whether each
 * comes through a ring or through the kernel.
 *
 * Unless it is asleep, the reader causes the events itself, between its calls. So a busy machine
 * can only move them further apart, or let a lease run out. A round is repeated if an event has
 * missed its ring for that reason.
 */
#include "../harness/raw.h"
#include "../suite.h"

#include <time.h>

enum {
	APART_US = 1000,
	ROUNDS = 8, /* for each pair of sources */
	EXCHANGES = 20
};

enum source {
	RING,
	OTHER_RING,
	KERNEL_SOCKET,
	PIPE,
	SOURCES
};

/* Where the reader is while the two events happen. */
enum reader {
	AWAY,	/* in no wait */
	BUSY,	/* serving another connection of the same set, which never lets it sleep */
	ASLEEP, /* in epoll_wait() */
};

static struct pair pairs[SOURCES]; /* The set has `fd`. */
static struct pair busy;
static int set;

/* The round in progress. */
static enum source order[2];
static int reported[2], reports;

static int64_t now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void cause(enum source source)
{
	int fd = pairs[source].peer;

	/* The shim must not learn of the kernel's event from the call that causes it. */
	assert_returns(source <= OTHER_RING ? write(fd, "x", 1) : RAW(write, fd, "x", 1), 1);
	drain_loopback();
}

static void cause_both(void)
{
	cause(order[0]);
	usleep(APART_US);
	cause(order[1]);
}

/* Waits once, and reads what is reported. Returns whether that includes the busy connection. */
static bool serve(void)
{
	struct epoll_event events[SOURCES + 1];
	int count = must(epoll_wait(set, events, COUNT(events), WAIT_LIMIT_MS));
	bool has_busy = false;

	assert_true(count > 0);
	for (int i = 0; i < count; i++) {
		int fd = events[i].data.fd;

		assert_returns(read(fd, &(char){ 0 }, 1), 1);
		has_busy |= fd == busy.fd;
		if (fd == busy.fd)
			continue;
		assert_true(reports < 2);
		reported[reports++] = fd;
	}
	return has_busy;
}

static long call_serve_both(int unused)
{
	(void)unused;
	while (reports < 2)
		serve();
	return 0;
}

static void serve_a_request(void)
{
	send_text(busy.peer, "x");
	while (!serve())
		continue;
}

static void cause_both_while_busy(void)
{
	cause(order[0]);
	for (int64_t start = now_us(); now_us() - start < APART_US;)
		serve_a_request();
	cause(order[1]);
	for (int64_t start = now_ms(); reports < 2; serve_a_request())
		assert_true(now_ms() - start < WAIT_LIMIT_MS);
}

static void expect_nothing_ready(void)
{
	assert_returns(epoll_wait(set, &(struct epoll_event){ 0 }, 1, 0), 0);
}

/* By default, a connection has rings only while it is busy. */
static void warm_up(struct pair pair)
{
	for (int i = 0; i < EXCHANGES; i++) {
		/* The lease of a connection in an epoll set runs from the last wait on that set. */
		expect_nothing_ready();
		assert_talks(pair.fd, pair.peer);
	}
}

/* Returns false if an event that should have gone through a ring has not. */
static bool play_round(enum reader reader)
{
	/* Only an event that comes soon after a wait can find a lease. */
	enum source ringed = order[0] <= OTHER_RING ? order[0] : order[1];
	bool can_use_ring = reader == BUSY || (reader == AWAY && ringed == order[0]);

	warm_up(busy);
	warm_up(pairs[RING]);
	warm_up(pairs[OTHER_RING]);
	uint64_t kernel_bytes = kernel_received(pairs[ringed].fd);

	/* A level-triggered entry keeps its place in the order until a wait has found it idle. */
	expect_nothing_ready();
	reports = 0;
	if (reader == AWAY) {
		cause_both();
		call_serve_both(0);
	} else if (reader == BUSY) {
		cause_both_while_busy();
	} else {
		struct task *sleeper = task_block(call_serve_both, 0);

		cause_both();
		task_finish(sleeper);
	}
	if (reported[0] != pairs[order[0]].fd || reported[1] != pairs[order[1]].fd)
		fail_at(HERE, "source %d was not reported before source %d", order[0], order[1]);
	return !placement.expect_rings || !can_use_ring ||
	       kernel_received(pairs[ringed].fd) == kernel_bytes;
}

static struct pair without_delay(struct pair pair)
{
	set_int_option(pair.fd, IPPROTO_TCP, TCP_NODELAY, 1);
	set_int_option(pair.peer, IPPROTO_TCP, TCP_NODELAY, 1);
	return pair;
}

static void check_order(enum reader reader, uint32_t events)
{
	static const enum source orders[][2] = {
		{ RING, KERNEL_SOCKET }, { KERNEL_SOCKET, RING }, { RING, PIPE },
		{ PIPE, RING },		 { RING, OTHER_RING },	  { OTHER_RING, RING },
	};
	int ends[2];

	stay_on_this_cpu();
	must(pipe(ends));
	pairs[PIPE] = (struct pair){ ends[0], ends[1] };
	pairs[KERNEL_SOCKET] = without_delay(kernel_pair());
	pairs[RING] = without_delay(pair_open());
	pairs[OTHER_RING] = without_delay(pair_open());
	busy = without_delay(pair_open());
	set = watch_one(busy.fd, events);
	for (enum source source = 0; source < SOURCES; source++)
		must(watch(set, EPOLL_CTL_ADD, pairs[source].fd, events));
	for (size_t i = 0; i < COUNT(orders); i++) {
		memcpy(order, orders[i], sizeof(order));
		for (int round = 0; round < ROUNDS; round++)
			await(play_round(reader));
	}
}

static void reader_is_away(void)
{
	check_order(AWAY, EPOLLIN);
}

static void reader_is_away_with_edges(void)
{
	check_order(AWAY, EPOLLIN | EPOLLET);
}

static void reader_is_busy(void)
{
	check_order(BUSY, EPOLLIN);
}

static void reader_is_busy_with_edges(void)
{
	check_order(BUSY, EPOLLIN | EPOLLET);
}

static void reader_is_asleep(void)
{
	check_order(ASLEEP, EPOLLIN);
}

static void small_batches_are_full(void)
{
	struct epoll_event events[2];

	set = watch_one(ready_pipe(), EPOLLIN);
	for (int i = 0; i < 3; i++)
		must(watch(set, EPOLL_CTL_ADD, pair_holding("x").fd, EPOLLIN));
	for (int i = 0; i < 4; i++) {
		usleep(APART_US);
		assert_returns(epoll_wait(set, events, COUNT(events), 0), COUNT(events));
	}
}

static const struct suite_case cases[] = {
	CASE(small_batches_are_full),	 CASE(reader_is_away),
	CASE(reader_is_away_with_edges), CASE(reader_is_busy),
	CASE(reader_is_busy_with_edges), CASE(reader_is_asleep),
};

GROUP(local_order, cases);
