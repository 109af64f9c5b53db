/* The order of the events that epoll_wait() reports: that of Linux's ready list. */
#include "../suite.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/wait.h>

enum {
	PAIRS = 5
};

/* An event's data is a letter: 'a' for the first pair, and so on. */
static struct pair pairs[PAIRS];
static int set;

static void control(int operation, int fd, char letter, uint32_t events)
{
	must(epoll_ctl(set, operation, fd, &(struct epoll_event){ events, { .u32 = letter } }));
}

static void control_each(int operation, const char *letters, uint32_t events)
{
	for (; *letters; letters++)
		control(operation, pairs[*letters - 'a'].fd, *letters, events);
}

static void start(const char *watched, uint32_t events)
{
	set = must(epoll_create1(0));
	for (size_t i = 0; i < PAIRS; i++)
		pairs[i] = pair_open();
	control_each(EPOLL_CTL_ADD, watched, events);
}

/*
 * Has a byte arrive, and waits until the epoll sets have been notified of it. That can be later
 * than the byte is readable, so a second set is used to see it.
 */
static void arrive_at(struct pair pair)
{
	int witness = watch_one(pair.fd, EPOLLIN | EPOLLET);
	int before = unread_bytes(pair.fd);
	struct epoll_event event;

	must(epoll_wait(witness, &event, 1, 0));
	send_text(pair.peer, "x");
	expect_event(witness, pair.fd, EPOLLIN);
	assert_int_equal(unread_bytes(pair.fd), before + 1);
	must(close(witness));
}

static void arrive(const char *letters)
{
	for (; *letters; letters++)
		arrive_at(pairs[*letters - 'a']);
}

static const char *wait_for_up_to(int room)
{
	static char letters[2 * PAIRS + 1];
	struct epoll_event events[2 * PAIRS];
	int count = must(epoll_wait(set, events, room, 0));

	for (int i = 0; i < count; i++)
		letters[i] = (char)events[i].data.u32;
	letters[count] = '\0';
	return letters;
}

#define expect_order(letters) assert_string_equal(wait_for_up_to(2 * PAIRS), letters)

static void level_keeps_the_order_of_first_arrival(void)
{
	start("abcde", EPOLLIN);
	arrive("dacd");
	expect_order("dac");
	arrive("ba");
	expect_order("dacb");
}

static void edges_come_in_order_of_arrival(void)
{
	start("abcde", EPOLLIN | EPOLLET);
	arrive("dacd");
	expect_order("dac");
	arrive("cbd");
	expect_order("cbd");
}

static void level_keeps_its_place_until_a_wait_finds_it_idle(void)
{
	start("abcde", EPOLLIN);
	arrive("ec");
	expect_order("ec");
	expect_text(pairs['e' - 'a'].fd, "x");
	expect_text(pairs['c' - 'a'].fd, "x");
	arrive("ae");
	expect_order("ea");
	arrive("bc");
	expect_order("eabc");
}

static void small_batches_rotate(void)
{
	start("abcde", EPOLLIN);
	arrive("dac");
	assert_string_equal(wait_for_up_to(2), "da");
	assert_string_equal(wait_for_up_to(2), "cd");
	arrive("b");
	assert_string_equal(wait_for_up_to(2), "ac");
	expect_order("dbac");
}

static void unreported_edges_stay_ahead(void)
{
	start("abcde", EPOLLIN | EPOLLET);
	arrive("ecb");
	assert_string_equal(wait_for_up_to(1), "e");
	arrive("beac");
	expect_order("cbea");
}

static void ready_sockets_join_as_they_are_added(void)
{
	start("", 0);
	arrive("abcd");
	control_each(EPOLL_CTL_ADD, "cae", EPOLLIN);
	arrive("e");
	control_each(EPOLL_CTL_ADD, "db", EPOLLIN);
	expect_order("caedb");
}

static void ready_sockets_join_as_they_are_modified(void)
{
	start("abcde", EPOLLIN);
	arrive("b");
	control_each(EPOLL_CTL_MOD, "eabd", EPOLLIN | EPOLLOUT);
	expect_order("bead");
}

static void removal_loses_the_place(void)
{
	start("abcde", EPOLLIN);
	arrive("abc");
	control_each(EPOLL_CTL_DEL, "a", 0);
	control_each(EPOLL_CTL_ADD, "a", EPOLLIN);
	expect_order("bca");
	expect_text(pairs['b' - 'a'].fd, "x");
	control_each(EPOLL_CTL_DEL, "bc", 0);
	control_each(EPOLL_CTL_ADD, "bc", EPOLLIN);
	arrive("eb");
	expect_order("aceb");
}

static void oneshots_join_as_they_are_rearmed(void)
{
	start("abcde", EPOLLIN | EPOLLONESHOT);
	arrive("cab");
	expect_order("cab");
	arrive("abd");
	control_each(EPOLL_CTL_MOD, "bca", EPOLLIN | EPOLLONESHOT);
	expect_order("dbca");
}

static void listener_takes_its_turn(void)
{
	struct listener listener = tested_listener(BACKLOG);

	start("abcde", EPOLLIN);
	control(EPOLL_CTL_ADD, listener.fd, 'L', EPOLLIN);
	int witness = watch_one(listener.fd, EPOLLIN);

	arrive("d");
	peer_connect(listener.address);
	expect_event(witness, listener.fd, EPOLLIN);
	arrive("b");
	expect_order("dLb");
}

static void child_waits(int expected)
{
	struct epoll_event events[2];

	/* Stopping a process interrupts the wait on Linux. */
	while (epoll_wait(set, events, 2, -1) < 0)
		assert_int_equal(errno, EINTR);
	assert_int_equal(events[0].data.u32, expected);
}

/* The sleeper is stopped, so that it finds both events at once. */
static void sleeper_sees_socket_and_pipe_in_order(void)
{
	int ends[2];

	start("a", EPOLLIN);
	must(pipe(ends));
	control(EPOLL_CTL_ADD, ends[0], 'P', EPOLLIN);
	for (const char *first = "aP"; *first; first++) {
		pid_t child = child_block(child_waits, *first);

		must(kill(child, SIGSTOP));
		must(waitpid(child, NULL, WUNTRACED));
		if (*first == 'a') {
			arrive("a");
			/*
			 * The wake-up may come after the notification. A later arrival follows
			 * both.
			 */
			arrive("b");
		}
		assert_returns(write(ends[1], "x", 1), 1);
		if (*first == 'P')
			arrive("a");
		must(kill(child, SIGCONT));
		child_finish(child);
		expect_text(pairs[0].fd, "x");
		assert_returns(read(ends[0], &(char){ 0 }, 1), 1);
		expect_order("");
	}
}

/* Linux sends each write before the call returns, so nothing can overtake it. */
static void writes_leave_in_the_order_they_were_made(void)
{
	start("", 0);
	for (size_t i = 0; i < PAIRS; i++)
		control(EPOLL_CTL_ADD, pairs[i].peer, (char)('a' + i), EPOLLIN | EPOLLET);
	for (int round = 0; round < 20; round++) {
		const char *order = round % 2 ? "ebdac" : "cadeb";
		char seen[PAIRS + 1] = "";
		cpu_set_t one;

		/* A veth keeps the order only of what one CPU sends. */
		CPU_ZERO(&one);
		CPU_SET(sched_getcpu(), &one);
		must(sched_setaffinity(0, sizeof(one), &one));
		for (const char *letter = order; *letter; letter++)
			send_text(pairs[*letter - 'a'].fd, "x");
		await(strlen(strncat(seen, wait_for_up_to(PAIRS), PAIRS - strlen(seen))) == PAIRS);
		assert_string_equal(seen, order);
		/* An acknowledgement that is due would be sent early, and take new bytes with it.
		 */
		for (size_t i = 0; i < PAIRS; i++)
			await(!queued_bytes(pairs[i].fd));
	}
}

enum {
	/* More sockets than the shim's ready list keeps in order. */
	CROWD = 4400
};

static void crowd_is_reported_once_in_each_turn(void)
{
	static struct epoll_event events[CROWD + 1];
	static int turns[3 * CROWD];
	struct listener listener = tested_listener(BACKLOG);

	must(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ COUNT(turns), COUNT(turns) }));
	set = must(epoll_create1(0));
	for (int i = 0; i < CROWD; i++) {
		peer_connect(listener.address);
		must(watch(set, EPOLL_CTL_ADD, tested_accept(listener.fd), EPOLLOUT));
	}
	for (int turn = 1; turn <= 2; turn++) {
		assert_returns(epoll_wait(set, events, COUNT(events), 0), CROWD);
		for (int i = 0; i < CROWD; i++)
			assert_int_equal(++turns[events[i].data.fd], turn);
	}
	/* When the events are taken in small batches, no socket starves. */
	for (int left = CROWD, reported = 0; left; reported += 100) {
		assert_true(reported < 3 * CROWD);
		assert_returns(epoll_wait(set, events, 100, 0), 100);
		for (int i = 0; i < 100; i++)
			left -= ++turns[events[i].data.fd] == 3;
	}
}

static const struct suite_case cases[] = {
	CASE(level_keeps_the_order_of_first_arrival),
	CASE(edges_come_in_order_of_arrival),
	CASE(level_keeps_its_place_until_a_wait_finds_it_idle),
	CASE(small_batches_rotate),
	CASE(unreported_edges_stay_ahead),
	CASE(ready_sockets_join_as_they_are_added),
	CASE(ready_sockets_join_as_they_are_modified),
	CASE(removal_loses_the_place),
	CASE(oneshots_join_as_they_are_rearmed),
	CASE(listener_takes_its_turn),
	CASE(sleeper_sees_socket_and_pipe_in_order),
	CASE(writes_leave_in_the_order_they_were_made),
	CASE(crowd_is_reported_once_in_each_turn),
};

GROUP(epoll_order, cases);
