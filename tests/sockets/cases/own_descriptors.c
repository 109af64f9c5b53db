/*
 * A program may close or overwrite every descriptor number that it did not open, and the programs
 * that it starts inherit none of the shim's descriptors.
 */
#include "../suite.h"

#include <spawn.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

enum {
	FIRST_UNUSED = 32,
	LIMIT = 1024
};

static struct pair pair;
static int set;

/* Every kind of sleep, so that the shim has opened all that it ever will. */
static void assert_every_wait_wakes(void)
{
	task_call *const waits[] = { call_poll_in, call_select_in, call_epoll_wait };

	for (size_t i = 0; i < COUNT(waits); i++) {
		struct task *waiter =
			task_block(waits[i], waits[i] == call_epoll_wait ? set : pair.fd);

		send_text(pair.peer, "x");
		assert_true(must(task_finish(waiter)) > 0);
		expect_text(pair.fd, "x");
	}
}

static void start_busy(void)
{
	must(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ LIMIT, LIMIT }));
	pair = pair_cloexec();
	set = watch_one(pair.fd, EPOLLIN);
	set_cloexec(set);
	assert_every_wait_wakes();
}

static void assert_all_is_well(void)
{
	assert_every_wait_wakes();
	assert_undisturbed(pair);
	assert_undisturbed(pair_open());
	child_kill(child_start(child_idles, pair.fd));
	must(close(pair.fd));
	expect_end(pair.peer);
}

static void close_one_by_one(void)
{
	start_busy();
	for (int fd = FIRST_UNUSED; fd < LIMIT; fd++)
		assert_fails(close(fd), EBADF);
	assert_all_is_well();
}

static void close_by_number_of_the_call(void)
{
	start_busy();
	for (int fd = FIRST_UNUSED; fd < LIMIT; fd++)
		assert_fails(syscall(SYS_close, fd), EBADF);
	assert_returns(syscall(SYS_close_range, FIRST_UNUSED, ~0u, 0), 0);
	assert_all_is_well();
}

static void close_a_range(void)
{
	start_busy();
	assert_returns(close_range(FIRST_UNUSED, ~0u, 0), 0);
	closefrom(FIRST_UNUSED);
	assert_all_is_well();
}

static void close_everything_and_start_again(void)
{
	start_busy();
	closefrom(STDERR_FILENO + 1);
	start_busy();
	assert_all_is_well();
}

static void overwrite_each_in_turn(void)
{
	start_busy();
	int source = ready_pipe();

	for (int fd = FIRST_UNUSED; fd < LIMIT; fd++) {
		assert_returns(dup2(source, fd), fd);
		assert_returns(unread_bytes(fd), 1);
		assert_returns(close(fd), 0);
	}
	assert_all_is_well();
}

static void overwrite_the_upper_half_beside_sleepers(void)
{
	start_busy();
	struct task *waiter = task_block(call_epoll_wait, set);
	struct task *poller = task_block(call_poll_in, pair.fd);
	int source = idle_pipe();

	for (int fd = LIMIT / 2; fd < LIMIT; fd++)
		assert_returns(dup3(source, fd, O_CLOEXEC), fd);
	send_text(pair.peer, "x");
	assert_returns(task_finish(waiter), pair.fd);
	assert_returns(task_finish(poller), POLLIN);
	expect_text(pair.fd, "x");
	assert_all_is_well();
}

/* The shim keeps a copy of a set that is closed during a wait, and that copy must move too. */
static void overwrite_the_upper_half_during_a_wait_on_a_closed_set(void)
{
	start_busy();
	struct task *waiter = task_block(call_epoll_wait, set);
	int source = idle_pipe();

	must(close(set));
	for (int fd = LIMIT / 2; fd < LIMIT; fd++)
		assert_returns(dup3(source, fd, O_CLOEXEC), fd);
	send_text(pair.peer, "x");
	assert_returns(task_finish(waiter), pair.fd);
	expect_text(pair.fd, "x");
}

static void unopened_numbers_are_bad_descriptors(void)
{
	start_busy();
	for (int fd = FIRST_UNUSED; fd < LIMIT; fd++) {
		assert_fails(fcntl(fd, F_GETFD), EBADF);
		assert_fails(fcntl(fd, F_SETFD, 0), EBADF);
		assert_fails(dup(fd), EBADF);
		assert_fails(ioctl(fd, FIONCLEX), EBADF);
	}
	assert_all_is_well();
}

static void numbers_are_given_out_in_order(void)
{
	start_busy();
	closefrom(STDERR_FILENO + 1);
	for (int fd = STDERR_FILENO + 1; fd < LIMIT / 2; fd++)
		assert_returns(tested_socket(0), fd);
}

static void connection_works_with_no_number_left(void)
{
	start_busy();
	struct task *reader = task_block(call_recv, pair.fd);

	while (dup(STDERR_FILENO) >= 0)
		continue;
	assert_int_equal(errno, EMFILE);
	send_text(pair.peer, "x");
	assert_returns(task_finish(reader), 1);
	assert_quiet(pair.fd, POLLIN);
	assert_undisturbed(pair);
}

static void set_limits(rlim_t soft, rlim_t hard)
{
	must(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ soft, hard }));
}

static void start_without_limits(void)
{
	pair = pair_cloexec();
	set = watch_one(pair.fd, EPOLLIN);
	assert_every_wait_wakes();
}

/* Opens sockets up to the number @end. Each must get the lowest that the program has not used. */
static void take_numbers_below(int end)
{
	for (int fd = 0; fd < end; fd++) {
		if (fcntl(fd, F_GETFD) < 0)
			assert_returns(socket(AF_INET, SOCK_STREAM, 0), fd);
	}
}

static void assert_gets_every_number_below(int soft)
{
	struct rlimit limit;

	take_numbers_below(soft);
	assert_fails(socket(AF_INET, SOCK_STREAM, 0), EMFILE);
	must(getrlimit(RLIMIT_NOFILE, &limit));
	assert_int_equal(limit.rlim_cur, soft);
	/* The harness needs a free descriptor. */
	must(close(soft - 1));
	assert_every_wait_wakes();
}

static void every_number_below_the_usual_limit(void)
{
	set_limits(LIMIT, 4 * LIMIT);
	start_without_limits();
	assert_gets_every_number_below(LIMIT);
	assert_undisturbed(pair);
}

static void every_number_below_a_limit_that_is_raised_later(void)
{
	set_limits(LIMIT, 4 * LIMIT);
	start_without_limits();
	set_limits(3 * LIMIT, 4 * LIMIT);
	assert_gets_every_number_below(3 * LIMIT);
	assert_undisturbed(pair);
}

static void numbers_stay_in_order_under_a_high_limit(void)
{
	set_limits(8 * LIMIT, 8 * LIMIT);
	start_without_limits();
	struct task *waiter = task_block(call_epoll_wait, set);
	struct task *selector = task_block(call_select_in, pair.fd);

	take_numbers_below(5 * LIMIT);
	send_text(pair.peer, "x");
	assert_returns(task_finish(waiter), pair.fd);
	assert_returns(task_finish(selector), 1);
	expect_text(pair.fd, "x");
	assert_all_is_well();
}

static _Atomic bool sets_are_done;

/* The shim opens a descriptor for each set. */
static long call_watch_in_new_sets(int fd)
{
	for (int i = 0; i < 300; i++)
		must(close(watch_one(fd, EPOLLIN)));
	sets_are_done = true;
	return 0;
}

static void limit_is_what_another_thread_has_set(void)
{
	struct rlimit before;

	set_limits(LIMIT, 4 * LIMIT);
	start_without_limits();
	struct task *thread = task_start(call_watch_in_new_sets, pair.fd);

	for (rlim_t soft = LIMIT, next; !sets_are_done; soft = next) {
		next = soft == LIMIT ? 4 * LIMIT : LIMIT;
		/* Long enough for the other thread to begin on this limit. */
		for (int i = 0; i < 20; i++) {
			must(prlimit(0, RLIMIT_NOFILE, NULL, &before));
			assert_int_equal(before.rlim_cur, soft);
		}
		must(prlimit(0, RLIMIT_NOFILE, &(struct rlimit){ next, 4 * LIMIT }, &before));
		assert_int_equal(before.rlim_cur, soft);
	}
	task_finish(thread);
}

static _Atomic bool checks_are_done;

static long call_watch_in_new_sets_throughout(int fd)
{
	while (!checks_are_done) {
		/* A set that a child inherited would take its socket to the kernel. */
		int another = must(epoll_create1(EPOLL_CLOEXEC));

		must(epoll_ctl(another, EPOLL_CTL_ADD, fd, &(struct epoll_event){ EPOLLIN }));
		must(close(another));
	}
	return 0;
}

/* Repeats the check while the shim keeps opening descriptors above the soft limit. */
static void check_beside_new_sets(void (*check)(void), int times)
{
	set_limits(LIMIT, 4 * LIMIT);
	start_without_limits();
	set_cloexec(set);
	struct task *thread = task_start(call_watch_in_new_sets_throughout, pair.fd);

	for (int i = 0; i < times; i++)
		check();
	checks_are_done = true;
	task_finish(thread);
}

static void read_limit_in_every_way(void)
{
	struct rlimit limit;

	must(getrlimit(RLIMIT_NOFILE, &limit));
	assert_int_equal(limit.rlim_cur, LIMIT);
	must(syscall(SYS_getrlimit, RLIMIT_NOFILE, &limit));
	assert_int_equal(limit.rlim_cur, LIMIT);
	assert_int_equal(getdtablesize(), LIMIT);
	assert_int_equal(sysconf(_SC_OPEN_MAX), LIMIT);
}

static void limit_reads_the_same_beside_another_thread(void)
{
	check_beside_new_sets(read_limit_in_every_way, 50000);
}

#define CHECK_LIMIT "test $(ulimit -n) = 1024"

static long spawn_limit_check(const posix_spawn_file_actions_t *actions)
{
	char *const argv[] = { "sh", "-c", CHECK_LIMIT, NULL };
	pid_t child;

	assert_returns(posix_spawn(&child, "/bin/sh", actions, NULL, argv, environ), 0);
	return child;
}

static void start_shells_in_every_way(void)
{
	child_finish((pid_t)spawn_limit_check(NULL));
	assert_returns(system(CHECK_LIMIT), 0);		    /* NOLINT(cert-env33-c) */
	assert_returns(pclose(popen(CHECK_LIMIT, "r")), 0); /* NOLINT(cert-env33-c) */
}

static void children_inherit_the_limit_beside_another_thread(void)
{
	check_beside_new_sets(start_shells_in_every_way, 25);
}

static char fifo[64];

static long call_spawn_with_fifo(int unused)
{
	posix_spawn_file_actions_t actions;

	(void)unused;
	assert_returns(posix_spawn_file_actions_init(&actions), 0);
	assert_returns(posix_spawn_file_actions_addopen(&actions, 0, fifo, O_RDONLY, 0), 0);
	step_reach(1);
	return spawn_limit_check(&actions);
}

/* posix_spawn() returns only when its child has opened the FIFO, and that needs a writer. */
static void blocked_spawn_does_not_hold_up_another_thread(void)
{
	set_limits(LIMIT, 4 * LIMIT);
	start_without_limits();
	set_cloexec(set);
	(void)snprintf(fifo, sizeof(fifo), "/tmp/socket-suite-fifo-%d", getpid());
	must(mkfifo(fifo, 0600));
	struct task *spawner = task_start(call_spawn_with_fifo, -1);

	step_await(1);
	assert_still_blocked(spawner);
	int another = watch_one(pair.fd, EPOLLIN);

	deliver(pair, "x");
	expect_event(another, pair.fd, EPOLLIN);
	must(open(fifo, O_WRONLY));
	must(unlink(fifo));
	child_finish((pid_t)task_finish(spawner));
}

/* Linux reads no further in a set than its table of descriptors reaches. */
static void select_takes_the_limit_as_its_count(void)
{
	struct {
		fd_set readable;
		char beyond[4 * LIMIT / 8];
	} memory;

	set_limits(4 * LIMIT, 4 * LIMIT);
	start_without_limits();
	deliver(pair, "x");
	const int fds[] = { ready_pipe(), pair.fd };

	for (size_t i = 0; i < 2 * COUNT(fds); i++) {
		fd_set *readable = &memory.readable;

		memset(&memory, 0xff, sizeof(memory));
		FD_ZERO(readable);
		FD_SET(fds[i / 2], readable);
		assert_returns(
			i % 2 ? syscall(SYS_pselect6, 4 * LIMIT, readable, NULL, NULL, NULL, NULL)
			      : select(4 * LIMIT, readable, NULL, NULL, NULL),
			1);
		assert_int_equal(memory.beyond[0], (char)0xff);
	}
}

static void list_descriptors(char *listing, size_t size)
{
	FILE *output = popen("ls /proc/self/fd", "r"); /* NOLINT(cert-env33-c) */

	assert_non_null(output);
	memset(listing, 0, size);
	assert_true(fread(listing, 1, size - 1, output) > 0);
	assert_returns(pclose(output), 0);
}

static void none_leaks_across_exec(void)
{
	char before[256];
	char after[256];

	list_descriptors(before, sizeof(before));
	start_busy();
	/* A descriptor that has had to move must still be closed on exec. */
	for (int fd = LIMIT / 2; fd < LIMIT; fd++)
		must(dup3(STDERR_FILENO, fd, O_CLOEXEC));
	list_descriptors(after, sizeof(after));
	assert_string_equal(after, before);
}

static const struct suite_case cases[] = {
	CASE(close_one_by_one),
	CASE(close_by_number_of_the_call),
	CASE(close_a_range),
	CASE(close_everything_and_start_again),
	CASE(overwrite_each_in_turn),
	CASE(overwrite_the_upper_half_beside_sleepers),
	CASE(overwrite_the_upper_half_during_a_wait_on_a_closed_set),
	CASE(unopened_numbers_are_bad_descriptors),
	CASE(numbers_are_given_out_in_order),
	CASE(connection_works_with_no_number_left),
	CASE(every_number_below_the_usual_limit),
	CASE(every_number_below_a_limit_that_is_raised_later),
	CASE(numbers_stay_in_order_under_a_high_limit),
	CASE(limit_is_what_another_thread_has_set),
	CASE(limit_reads_the_same_beside_another_thread),
	CASE(children_inherit_the_limit_beside_another_thread),
	CASE(blocked_spawn_does_not_hold_up_another_thread),
	CASE(select_takes_the_limit_as_its_count),
	CASE(none_leaks_across_exec),
};

GROUP(own_descriptors, cases);
