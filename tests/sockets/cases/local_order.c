/*
 * Another process causes two events, a millisecond apart. epoll_wait() reports them in that order,
 * whether each comes through a ring or through the kernel.
 *
 * A busy machine can hold up the reader inside a call, between its looks at the two. So a round
 * counts only if the reader's own time stamps show no such gap, and rounds go on until enough
 * count.
 */
#include "../suite.h"

#include <sched.h>
#include <time.h>

enum {
	APART_US = 1000,
	LONGEST_GAP_US = APART_US / 3,
	ROUNDS = 8 /* that must count, for each pair of sources */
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
	AWAY,	/* in no call at all */
	BUSY,	/* serving another connection of the same set, which never lets it sleep */
	ASLEEP, /* in epoll_wait() */
};

static struct board {
	_Atomic long started, finished; /* rounds */
	_Atomic enum source sources[2];
	_Atomic bool wait_for_sleep;
} * board;

static struct pair pairs[SOURCES]; /* The reader has `fd`, and the writer `peer`. */
static struct pair busy;
static int set;

static int64_t now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* Does not sleep, since a lease would run out meanwhile. The watchdog sets the limit. */
static void yield_until(_Atomic long *counter, long value)
{
	while (*counter < value)
		sched_yield();
}

static void write_byte(int fd)
{
	assert_returns(write(fd, "x", 1), 1);
	drain_loopback();
}

static void read_byte(int fd)
{
	assert_returns(read(fd, &(char){ 0 }, 1), 1);
}

static struct listener listener;

static void write_rounds(int reader)
{
	stay_on_this_cpu();
	for (enum source source = RING; source <= OTHER_RING; source++) {
		pairs[source].peer = peer_connect(listener.address);
		set_int_option(pairs[source].peer, IPPROTO_TCP, TCP_NODELAY, 1);
		/* These exchanges are the evidence for a takeover. */
		for (int i = 0; i < 20; i++) {
			write_byte(pairs[source].peer);
			read_byte(pairs[source].peer);
		}
	}
	for (long round = 1;; round++) {
		yield_until(&board->started, round);
		if (board->wait_for_sleep)
			await(is_asleep(reader));
		write_byte(pairs[board->sources[0]].peer);
		usleep(APART_US);
		write_byte(pairs[board->sources[1]].peer);
		board->finished = round;
	}
}

static pid_t start_writer(uint32_t events)
{
	int ends[2];

	board = shared_memory(sizeof(*board));
	listener = tested_listener(BACKLOG);
	pairs[KERNEL_SOCKET] = kernel_pair();
	set_int_option(pairs[KERNEL_SOCKET].peer, IPPROTO_TCP, TCP_NODELAY, 1);
	must(pipe(ends));
	pairs[PIPE] = (struct pair){ ends[0], ends[1] };
	pid_t writer = child_start(write_rounds, getpid());

	for (enum source source = RING; source <= OTHER_RING; source++) {
		pairs[source].fd = tested_accept(listener.fd);
		for (int i = 0; i < 20; i++) {
			read_byte(pairs[source].fd);
			assert_returns(write(pairs[source].fd, "x", 1), 1);
		}
	}
	busy = pair_open();
	set_int_option(busy.peer, IPPROTO_TCP, TCP_NODELAY, 1);
	set = watch_one(busy.fd, events);
	for (enum source source = 0; source < SOURCES; source++)
		must(watch(set, EPOLL_CTL_ADD, pairs[source].fd, events));
	return writer;
}

/* Returns the descriptor that was reported first. Sets `held_up` if it has seen a gap till then. */
static int read_both(enum reader reader, bool *held_up)
{
	int first = -1;
	bool busy_has_a_byte = false;
	int64_t last = now_us();

	for (int left = 2; left || busy_has_a_byte;) {
		struct epoll_event events[SOURCES + 1];

		if (reader == BUSY && left && !busy_has_a_byte) {
			send_text(busy.peer, "x");
			busy_has_a_byte = true;
		}
		int count = must(epoll_wait(set, events, COUNT(events), WAIT_LIMIT_MS));
		int64_t now = now_us();

		assert_true(count > 0);
		*held_up |= reader == BUSY && first < 0 && now - last > LONGEST_GAP_US;
		last = now;
		for (int i = 0; i < count; i++) {
			int fd = events[i].data.fd;

			read_byte(fd);
			if (fd == busy.fd)
				busy_has_a_byte = false;
			else if (left-- == 2)
				first = fd;
		}
	}
	return first;
}

static bool round_counts(enum reader reader, enum source first, enum source second)
{
	struct epoll_event event;
	bool held_up = false;
	/* Only an event that comes soon after a wait can find a lease, and so go through a ring. */
	enum source ringed = first <= OTHER_RING ? first : second;
	bool needs_ring =
		placement.expect_rings && (reader == BUSY || (reader == AWAY && ringed == first));
	uint64_t kernel_bytes = kernel_received(pairs[ringed].fd);

	board->sources[0] = first;
	board->sources[1] = second;
	board->wait_for_sleep = reader == ASLEEP;
	/* A level-triggered entry keeps its place in the order until a wait has found it idle. */
	assert_returns(epoll_wait(set, &event, 1, 0), 0);
	long round = ++board->started;

	if (reader == AWAY)
		yield_until(&board->finished, round);
	int reported = read_both(reader, &held_up);

	yield_until(&board->finished, round);
	if (held_up)
		return false;
	if (reported != pairs[first].fd)
		fail_at(HERE, "source %d was reported before source %d", second, first);
	return !needs_ring || kernel_received(pairs[ringed].fd) == kernel_bytes;
}

static void check_order(enum reader reader, uint32_t events)
{
	static const enum source orders[][2] = {
		{ RING, KERNEL_SOCKET }, { KERNEL_SOCKET, RING }, { RING, PIPE },
		{ PIPE, RING },		 { RING, OTHER_RING },	  { OTHER_RING, RING },
	};
	pid_t writer = start_writer(events);

	for (size_t i = 0; i < COUNT(orders); i++)
		for (int round = 0; round < ROUNDS; round++)
			await(round_counts(reader, orders[i][0], orders[i][1]));
	child_kill(writer);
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

static const struct suite_case cases[] = {
	CASE(reader_is_away),	CASE(reader_is_away_with_edges),
	CASE(reader_is_busy),	CASE(reader_is_busy_with_edges),
	CASE(reader_is_asleep),
};

GROUP(local_order, cases);
