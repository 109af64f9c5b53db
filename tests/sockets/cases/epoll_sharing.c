/* Epoll sets and listeners that several threads, processes or sets use. */
#include "../suite.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

static struct pair pair;

/* The closed number goes to another set at once, which must not be mistaken for the first. */
static void wait_outlives_the_close_of_its_set(void)
{
	pair = pair_open();
	int other = watch_one(ready_pipe(), EPOLLIN);

	for (int overwrite = 0; overwrite < 2; overwrite++) {
		int set = watch_one(pair.fd, EPOLLIN);
		int ends[2];

		must(pipe(ends));
		must(watch(set, EPOLL_CTL_ADD, ends[0], EPOLLIN | EPOLLONESHOT));
		struct task *first = task_block(call_epoll_wait, set);

		if (!overwrite)
			must(close(set));
		assert_returns(dup2(other, set), set);
		assert_still_blocked(first);
		if (overwrite)
			send_text(pair.peer, "x");
		else
			assert_returns(write(ends[1], "x", 1), 1);
		assert_returns(task_finish(first), overwrite ? pair.fd : ends[0]);
	}
}

static void accept_outlives_close_for_a_client_of_the_kernel(void)
{
	struct listener listener = tested_listener(BACKLOG);
	int idle = idle_pipe();
	struct task *acceptor = task_block(call_accept, listener.fd);

	assert_returns(dup2(idle, listener.fd), listener.fd);
	assert_still_blocked(acceptor);
	int peer = kernel_connect(listener.address);

	assert_talks(must(task_finish(acceptor)), peer);
	assert_refuses(listener.address);
}

/* Moves @fd to a high number, on which @call then blocks. A dup2() onto that number must fail. */
static struct task *block_through_a_failed_dup2(task_call *call, int fd, int high)
{
	struct rlimit limit;

	must(dup2(fd, high));
	must(close(fd));
	struct task *task = task_block(call, high);

	must(getrlimit(RLIMIT_NOFILE, &limit));
	must(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ high, limit.rlim_max }));
	assert_fails(dup2(idle_pipe(), high), EBADF);
	assert_returns(dup2(high, high), high);
	must(setrlimit(RLIMIT_NOFILE, &limit));
	return task;
}

static void set_outlives_a_dup2_beyond_the_limit(void)
{
	pair = pair_open();
	struct task *waiter =
		block_through_a_failed_dup2(call_epoll_wait, watch_one(pair.fd, EPOLLIN), 100);

	send_text(pair.peer, "x");
	assert_returns(task_finish(waiter), pair.fd);
	expect_event(100, pair.fd, EPOLLIN);
}

static void listener_outlives_a_dup2_beyond_the_limit(void)
{
	struct listener listener = tested_listener(BACKLOG);
	struct task *acceptor = block_through_a_failed_dup2(call_accept, listener.fd, 100);
	int peer = peer_connect(listener.address);

	assert_talks(must(task_finish(acceptor)), peer);
	peer = peer_connect(listener.address);
	assert_talks(tested_accept(100), peer);
}

static void child_does_not_keep_a_closed_listener_open(void)
{
	struct listener listener = tested_listener(BACKLOG);
	struct task *acceptor = task_block(call_accept, listener.fd);

	must(close(listener.fd));
	pid_t child = child_block(child_idles, -1);

	task_cancel(acceptor);
	assert_refuses(listener.address);
	child_kill(child);
}

/* There is room for one event. Linux stops there, and under the shim the second is fatal. */
static void wait_into_a_short_buffer(int set)
{
	const size_t page = (size_t)getpagesize();
	char *pages =
		mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	must(mprotect(pages + page, page, PROT_NONE));
	must(setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 }));
	assert_true(signal(SIGSEGV, SIG_DFL) != SIG_ERR);
	epoll_wait(set, (struct epoll_event *)(pages + page) - 1, 4, 0);
}

static void process_that_dies_in_a_wait_takes_no_event_with_it(void)
{
	struct epoll_event events[4];
	int set = must(epoll_create1(0));

	for (size_t i = 0; i < COUNT(events); i++)
		must(watch(set, EPOLL_CTL_ADD, pair_holding("x").fd, EPOLLIN));
	must(waitpid(child_start(wait_into_a_short_buffer, set), NULL, 0));
	assert_returns(epoll_wait(set, events, COUNT(events), 0), COUNT(events));
}

static void inner_set_is_silent_about_what_it_does_not_watch(void)
{
	pair = pair_open();
	int inner = watch_one(pair.fd, EPOLLRDHUP);
	struct task *waiter = task_block(call_epoll_wait, watch_one(inner, EPOLLIN));

	deliver(pair, "x");
	assert_still_blocked(waiter);
	peer_finishes(pair);
	assert_returns(task_finish(waiter), inner);
}

static const struct suite_case cases[] = {
	CASE(wait_outlives_the_close_of_its_set),
	CASE(accept_outlives_close_for_a_client_of_the_kernel),
	CASE(set_outlives_a_dup2_beyond_the_limit),
	CASE(listener_outlives_a_dup2_beyond_the_limit),
	CASE(child_does_not_keep_a_closed_listener_open),
	CASE(process_that_dies_in_a_wait_takes_no_event_with_it),
	CASE(inner_set_is_silent_about_what_it_does_not_watch),
};

GROUP(epoll_sharing, cases);
