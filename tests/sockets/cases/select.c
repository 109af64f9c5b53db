/* select() and pselect() over mixed descriptors. */
#include "../suite.h"

#include <sys/select.h>

static fd_set set_of(const int *fds, size_t count)
{
	fd_set set;

	FD_ZERO(&set);
	for (size_t i = 0; i < count; i++)
		FD_SET(fds[i], &set);
	return set;
}

#define SET_OF(...) set_of((int[]){ __VA_ARGS__ }, COUNT(((int[]){ __VA_ARGS__ })))

static void assert_same_set(fd_set actual, fd_set expected)
{
	assert_memory_equal(&actual, &expected, sizeof(actual));
}

static void counts_bits_of_every_kind(void)
{
	int busy = pair_holding("x").fd;
	int idle = pair_open().fd;
	int pipe_end = ready_pipe();
	int empty_pipe = idle_pipe();
	fd_set readable = SET_OF(busy, idle, pipe_end, empty_pipe);
	fd_set writable = SET_OF(busy, idle);
	fd_set urgent = readable;

	assert_returns(select(empty_pipe + 1, &readable, &writable, &urgent, NULL), 4);
	assert_same_set(readable, SET_OF(busy, pipe_end));
	assert_same_set(writable, SET_OF(busy, idle));
	assert_same_set(urgent, set_of(NULL, 0));
}

static void timeout_clears_the_sets_and_the_time(void)
{
	int fd = pair_open().fd;
	int pipe_end = idle_pipe();
	fd_set readable = SET_OF(fd, pipe_end);
	struct timeval timeout = { .tv_usec = TIMEOUT_MS * 1000L };
	int64_t start = now_ms();

	assert_returns(select(FD_SETSIZE, &readable, NULL, NULL, &timeout), 0);
	assert_timed_out(start);
	assert_same_set(readable, set_of(NULL, 0));
	assert_int_equal(timeout.tv_sec + timeout.tv_usec, 0);
}

static long call_select_for_ms_left(int fd)
{
	struct timeval timeout = { .tv_sec = 100 };
	fd_set readable = SET_OF(fd);

	assert_returns(select(fd + 1, &readable, NULL, NULL, &timeout), 1);
	return timeout.tv_sec * 1000 + timeout.tv_usec / 1000;
}

static void reports_the_remaining_time(void)
{
	struct pair pair = pair_open();
	struct task *waiter = task_block(call_select_for_ms_left, pair.fd);

	assert_still_blocked(waiter);
	send_text(pair.peer, "x");
	long left = task_finish(waiter);

	assert_in_range(left, 50000, 100000 - QUIET_MS / 2);
}

static void pselect_leaves_its_timeout_alone(void)
{
	int fd = pair_open().fd;
	fd_set readable = SET_OF(fd);
	struct timespec timeout = { .tv_nsec = TIMEOUT_MS * 1000000L };
	int64_t start = now_ms();

	assert_returns(pselect(fd + 1, &readable, NULL, NULL, &timeout, NULL), 0);
	assert_timed_out(start);
	assert_int_equal(timeout.tv_nsec, TIMEOUT_MS * 1000000L);
}

static void closed_descriptor_gives_ebadf(void)
{
	int fd = pair_holding("x").fd;
	int closed = closed_descriptor();
	fd_set readable = SET_OF(fd, closed);

	assert_fails(select(closed + 1, &readable, NULL, NULL, NULL), EBADF);
	assert_same_set(readable, SET_OF(fd, closed));
}

static void rejects_bad_arguments(void)
{
	int fd = pair_holding("x").fd;
	fd_set readable = SET_OF(fd);

	assert_fails(select(-1, &readable, NULL, NULL, NULL), EINVAL);
	assert_fails(select(fd + 1, &readable, NULL, NULL, &(struct timeval){ -1, 0 }), EINVAL);
}

static void ignores_descriptors_from_nfds_up(void)
{
	int low = pair_open().fd;
	int high = must(dup2(pair_holding("x").fd, 100));
	fd_set readable = SET_OF(low, high);

	assert_returns(select(high, &readable, NULL, NULL, &(struct timeval){ 0 }), 0);
}

static void touches_only_the_words_that_nfds_covers(void)
{
	int fd = must(dup2(pair_holding("x").fd, 63));
	fd_set readable = SET_OF(fd, 64, FD_SETSIZE - 1);

	assert_returns(select(fd + 1, &readable, NULL, NULL, NULL), 1);
	assert_same_set(readable, SET_OF(fd, 64, FD_SETSIZE - 1));
}

static void hangup_in_the_exception_set_does_not_end_the_wait(void)
{
	struct pair pair = pair_open();
	fd_set urgent = SET_OF(pair.fd);
	struct timeval timeout = { .tv_usec = TIMEOUT_MS * 1000L };

	peer_resets(pair);
	int64_t start = now_ms();

	assert_returns(select(pair.fd + 1, NULL, NULL, &urgent, &timeout), 0);
	assert_timed_out(start);
}

static void waits_for_a_connect(void)
{
	int fd = tested_connect_start(peer_listener().address);
	fd_set readable = SET_OF(fd);
	fd_set writable = SET_OF(fd);

	assert_returns(select(fd + 1, &readable, &writable, NULL, NULL), 1);
	assert_same_set(writable, SET_OF(fd));
	assert_carried(fd);
}

static void waits_for_a_client(void)
{
	struct listener listener = tested_listener(BACKLOG);
	struct task *waiter = task_block(call_select_in, listener.fd);

	peer_connect(listener.address);
	assert_returns(task_finish(waiter), 1);
	tested_accept(listener.fd);
}

static const struct suite_case cases[] = {
	CASE(counts_bits_of_every_kind),
	CASE(timeout_clears_the_sets_and_the_time),
	CASE(reports_the_remaining_time),
	CASE(pselect_leaves_its_timeout_alone),
	CASE(closed_descriptor_gives_ebadf),
	CASE(rejects_bad_arguments),
	CASE(ignores_descriptors_from_nfds_up),
	CASE(touches_only_the_words_that_nfds_covers),
	CASE(hangup_in_the_exception_set_does_not_end_the_wait),
	CASE(waits_for_a_connect),
	CASE(waits_for_a_client),
};

GROUP(select, cases);
