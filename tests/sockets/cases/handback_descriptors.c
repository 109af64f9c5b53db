/* Sockets go to the kernel with their epoll set, or when descriptors run short. */
#include "../harness/raw.h"
#include "../suite.h"

#include <sys/resource.h>
#include <sys/syscall.h>

enum {
	LIMIT = 128
};

static struct pair pair;

/* The set's next event is for this descriptor alone, when asked for by a raw system call. */
static void expect_raw_event(int set, int fd)
{
	struct epoll_event events[4];

	assert_returns(
		raw_call(SYS_epoll_pwait, set, (long)events, COUNT(events), WAIT_LIMIT_MS, 0), 1);
	assert_int_equal(events[0].data.u64, fd);
}

static void set_leaves_with_its_sockets(escape_route *route)
{
	struct listener listener = tested_listener(BACKLOG);
	struct pair later = pair_cloexec();
	int set;

	pair = pair_cloexec();
	set = watch_one(pair.fd, EPOLLIN);
	set_cloexec(listener.fd);
	must(watch(set, EPOLL_CTL_ADD, listener.fd, EPOLLIN));
	route(set);
	expect_no_event(set);

	send_text(pair.peer, "x");
	expect_raw_event(set, pair.fd);
	expect_text(pair.fd, "x");

	must(watch(set, EPOLL_CTL_ADD, later.fd, EPOLLIN));
	send_text(later.peer, "y");
	expect_raw_event(set, later.fd);
	expect_text(later.fd, "y");

	must(watch(set, EPOLL_CTL_MOD, listener.fd, EPOLLIN));
	peer_connect(listener.address);
	expect_raw_event(set, listener.fd);
	expect_event(set, listener.fd, EPOLLIN);
}

static void set_is_passed(void)
{
	set_leaves_with_its_sockets(by_passing);
}

static void set_is_inherited_over_exec(void)
{
	set_leaves_with_its_sockets(by_exec);
}

static void set_is_inherited_from_a_vfork(void)
{
	set_leaves_with_its_sockets(by_vfork);
}

static void set_is_given_to_a_spawned_program(void)
{
	set_leaves_with_its_sockets(by_spawn);
}

static void set_of_another_program_takes_sockets_in_the_kernel(void)
{
	int set = must(RAW(epoll_create1, 0, 0, 0));

	pair = pair_open();
	must(watch(set, EPOLL_CTL_ADD, pair.fd, EPOLLIN));
	send_text(pair.peer, "x");
	expect_raw_event(set, pair.fd);
}

static void every_number_below_a_hard_limit(void)
{
	must(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ LIMIT, LIMIT }));
	struct listener listener = tested_listener(BACKLOG);

	pair = pair_open();
	struct task *waiter = task_block(call_epoll_wait, watch_one(pair.fd, EPOLLIN));
	struct task *selector = task_block(call_select_in, listener.fd);

	for (int fd = 0; fd < LIMIT; fd++) {
		if (fcntl(fd, F_GETFD) < 0)
			assert_returns(socket(AF_INET, SOCK_STREAM, 0), fd);
	}
	for (int fd = LIMIT - 8; fd < LIMIT; fd++)
		must(close(fd));
	send_text(pair.peer, "x");
	assert_returns(task_finish(waiter), pair.fd);
	expect_text(pair.fd, "x");
	int peer = peer_connect(listener.address);

	assert_returns(task_finish(selector), 1);
	assert_talks(must(accept(listener.fd, NULL, NULL)), peer);
	assert_handed_back(pair.fd);
}

/* Clients in accel's queue could not follow their listener to the kernel. */
static void waiting_clients_survive_the_limit(void)
{
	must(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ LIMIT, LIMIT }));
	struct listener listener = tested_listener(BACKLOG);
	int peer = peer_queue_on(listener), first = closed_descriptor();

	while (socket(AF_INET, SOCK_STREAM, 0) >= 0)
		continue;
	assert_fails(accept(listener.fd, NULL, NULL), EMFILE);
	must(close(first));
	assert_talks(must(accept(listener.fd, NULL, NULL)), peer);
}

static int pipe_fd;

static long poll_beside_a_pipe(int fd)
{
	struct pollfd entries[] = { { pipe_fd, POLLIN }, { fd, POLLIN } };

	return poll(entries, COUNT(entries), -1) == 1 ? entries[1].revents : -1;
}

/* Each of these threads needs a doorbell, and there is room for only some. */
static void pollers_leave_the_program_its_numbers(void)
{
	struct pair pairs[LIMIT / 4];
	struct task *pollers[COUNT(pairs)];

	must(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ LIMIT, LIMIT }));
	pipe_fd = idle_pipe();
	for (size_t i = 0; i < COUNT(pairs); i++)
		pairs[i] = pair_open();
	for (size_t i = 0; i < COUNT(pairs); i++)
		pollers[i] = task_block(poll_beside_a_pipe, pairs[i].fd);
	for (int fd = 0; fd < LIMIT / 8 * 7; fd++) {
		if (fcntl(fd, F_GETFD) < 0)
			assert_returns(dup(pipe_fd), fd);
	}
	for (size_t i = 0; i < COUNT(pairs); i++) {
		send_text(pairs[i].peer, "x");
		assert_returns(task_finish(pollers[i]), POLLIN);
	}
	assert_carried(pairs[0].fd);
	assert_handed_back(pairs[COUNT(pairs) - 1].fd);
}

enum {
	LOW_LIMIT = 64
};

/* Without privilege, a hand-back must put a new socket at the connection's number. */
static void assert_survives_beyond_limit(void (*lower_limit)(void))
{
	pair = pair_holding("kept");
	int high = must(fcntl(pair.fd, F_DUPFD, 2 * LOW_LIMIT));

	must(close(pair.fd));
	must(seteuid(65534));
	lower_limit();
	set_int_option(high, SOL_SOCKET, SO_PRIORITY, 1);
	expect_text(high, "kept");
	assert_talks(high, pair.peer);
	assert_handed_back(high);
}

static void lower_soft_limit(void)
{
	must(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ LOW_LIMIT, 16 * LOW_LIMIT }));
}

static void number_beyond_the_soft_limit(void)
{
	struct rlimit limit;

	assert_survives_beyond_limit(lower_soft_limit);
	must(getrlimit(RLIMIT_NOFILE, &limit));
	assert_int_equal(limit.rlim_cur, LOW_LIMIT);
}

static void lower_limits_by_pid(void)
{
	must(prlimit(getpid(), RLIMIT_NOFILE, &(struct rlimit){ LOW_LIMIT, LOW_LIMIT }, NULL));
}

static void number_beyond_a_limit_set_by_pid(void)
{
	assert_survives_beyond_limit(lower_limits_by_pid);
}

static void lower_limits_by_syscall(void)
{
	must(syscall(SYS_prlimit64, 0, RLIMIT_NOFILE, &(struct rlimit){ LOW_LIMIT, LOW_LIMIT }, 0));
}

static void number_beyond_a_limit_set_by_syscall(void)
{
	assert_survives_beyond_limit(lower_limits_by_syscall);
}

static const struct suite_case cases[] = {
	CASE(number_beyond_the_soft_limit),
	CASE(number_beyond_a_limit_set_by_pid),
	CASE(number_beyond_a_limit_set_by_syscall),
	CASE(set_is_passed),
	CASE(set_is_inherited_over_exec),
	CASE(set_is_inherited_from_a_vfork),
	CASE(set_is_given_to_a_spawned_program),
	CASE(set_of_another_program_takes_sockets_in_the_kernel),
	CASE(every_number_below_a_hard_limit),
	CASE(waiting_clients_survive_the_limit),
	CASE(pollers_leave_the_program_its_numbers),
};

GROUP(handback_descriptors, cases);
