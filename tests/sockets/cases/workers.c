/* Listeners and epoll sets that several processes share. */
#include "../suite.h"

#include <sys/wait.h>

enum {
	WORKERS = 3,
	CLIENTS = 60
};

static struct listener listener;
static struct pair pair;
static int set;

static void greet(int fd)
{
	assert_carried(fd);
	send_text(fd, "hello");
	must(close(fd));
}

static void accept_for_ever(int fd)
{
	for (;;)
		greet(must(accept(fd, NULL, NULL)));
}

static void accept_on_events(int own_set, int fd)
{
	for (;;) {
		assert_returns(call_epoll_wait(own_set), fd);
		for (int client; (client = accept(fd, NULL, NULL)) >= 0;)
			greet(client);
		assert_int_equal(errno, EAGAIN);
	}
}

static void accept_through_an_exclusive_set(int fd)
{
	accept_on_events(watch_one(fd, EPOLLIN | EPOLLEXCLUSIVE), fd);
}

static void accept_through_the_shared_set(int fd)
{
	accept_on_events(set, fd);
}

static void assert_clients_are_greeted(int count)
{
	for (int i = 0; i < count; i++) {
		int peer = peer_connect(listener.address);

		expect_text(peer, "hello");
		expect_end(peer);
		must(close(peer));
	}
}

/* The workers go one by one, and those that are left serve every client. */
static void assert_workers_serve(child_main *work)
{
	pid_t workers[WORKERS];

	for (int i = 0; i < WORKERS; i++)
		workers[i] = child_block(work, listener.fd);
	must(close(listener.fd));
	for (int i = 0; i < WORKERS; i++) {
		assert_clients_are_greeted(CLIENTS / WORKERS);
		child_kill(workers[i]);
	}
}

static void block_in_accept(void)
{
	listener = tested_listener(BACKLOG);
	assert_workers_serve(accept_for_ever);
}

static void wait_in_exclusive_sets(void)
{
	listener = tested_listener(BACKLOG);
	set_nonblocking(listener.fd, true);
	assert_workers_serve(accept_through_an_exclusive_set);
}

static void wait_in_one_set(void)
{
	listener = tested_listener(BACKLOG);
	set_nonblocking(listener.fd, true);
	set = watch_one(listener.fd, EPOLLIN | EPOLLET);
	assert_workers_serve(accept_through_the_shared_set);
}

static void accept_one(int fd)
{
	greet(must(accept(fd, NULL, NULL)));
}

static void child_accepts_what_was_queued_before_the_fork(void)
{
	listener = tested_listener(BACKLOG);
	int peer = peer_queue_on(listener);

	child_finish(child_start(accept_one, listener.fd));
	expect_text(peer, "hello");
	assert_quiet(listener.fd, POLLIN);
}

static void close_it(int fd)
{
	must(close(fd));
}

static void child_closes_the_listener_and_the_parent_serves(void)
{
	listener = tested_listener(BACKLOG);
	int peer = peer_queue_on(listener);

	child_finish(child_start(close_it, listener.fd));
	assert_talks(tested_accept(listener.fd), peer);
	peer = peer_connect(listener.address);
	assert_talks(tested_accept(listener.fd), peer);
}

static void open_watched_pair(uint32_t events)
{
	pair = pair_open();
	set = watch_one(pair.fd, events);
}

static void expect_input(int fd)
{
	expect_event(set, fd, EPOLLIN);
}

static void child_waits_in_an_inherited_set(void)
{
	open_watched_pair(EPOLLIN);
	pid_t child = child_block(expect_input, pair.fd);

	send_text(pair.peer, "x");
	child_finish(child);
	expect_input(pair.fd);
}

static void edge_goes_to_one_process(void)
{
	open_watched_pair(EPOLLIN | EPOLLET);
	deliver(pair, "x");
	child_finish(child_start(expect_input, pair.fd));
	expect_no_event(set);
}

static void oneshot_is_spent_for_both_and_rearmed_for_both(void)
{
	open_watched_pair(EPOLLIN | EPOLLONESHOT);
	deliver(pair, "x");
	child_finish(child_start(expect_input, pair.fd));
	expect_no_event(set);
	pid_t child = child_block(expect_input, pair.fd);

	must(watch(set, EPOLL_CTL_MOD, pair.fd, EPOLLIN | EPOLLONESHOT));
	child_finish(child);
}

static void remove_it(int fd)
{
	assert_returns(watch(set, EPOLL_CTL_DEL, fd, 0), 0);
}

static void child_removes_for_both(void)
{
	open_watched_pair(EPOLLOUT);
	child_finish(child_start(remove_it, pair.fd));
	expect_no_event(set);
	assert_fails(watch(set, EPOLL_CTL_DEL, pair.fd, 0), ENOENT);
}

static void add_it(int fd)
{
	assert_returns(watch(set, EPOLL_CTL_ADD, fd, EPOLLIN), 0);
}

static void child_adds_and_wakes_the_parent(void)
{
	pair = pair_holding("x");
	set = must(epoll_create1(0));
	struct task *waiter = task_block(call_epoll_wait, set);

	child_finish(child_start(add_it, pair.fd));
	assert_returns(task_finish(waiter), pair.fd);
	assert_fails(watch(set, EPOLL_CTL_ADD, pair.fd, EPOLLIN), EEXIST);
}

static void expect_any_event(int own_set)
{
	must(call_epoll_wait(own_set));
}

static void child_hears_of_a_socket_that_it_never_held(void)
{
	open_watched_pair(EPOLLIN);
	pid_t child = child_block(expect_any_event, set);

	add_it(pair_holding("x").fd);
	child_finish(child);
}

static void entry_lasts_until_the_last_process_closes(void)
{
	open_watched_pair(EPOLLIN);
	pid_t child = child_start(child_idles, pair.fd);

	must(close(pair.fd));
	send_text(pair.peer, "x");
	expect_input(pair.fd);
	child_kill(child);
	await_reset(pair.peer);
	expect_no_event(set);
}

static void child_closes_the_set_and_the_parent_waits_on(void)
{
	open_watched_pair(EPOLLIN);
	child_finish(child_start(close_it, set));
	send_text(pair.peer, "x");
	expect_input(pair.fd);
}

static void expect_input_after_step_one(int fd)
{
	step_await(1);
	expect_input(fd);
}

static void set_outlives_the_parents_copy(void)
{
	open_watched_pair(EPOLLIN);
	pid_t child = child_start(expect_input_after_step_one, pair.fd);

	must(close(set));
	must(close(pair.fd));
	step_reach(1);
	send_text(pair.peer, "x");
	child_finish(child);
}

static void close_removes_once_the_child_is_reaped(void)
{
	struct epoll_event event;

	for (int i = 0; i < 100; i++) {
		open_watched_pair(EPOLLOUT);
		pid_t child = child_start(child_idles, pair.fd);

		must(kill(child, SIGKILL));
		must(waitpid(child, NULL, 0));
		must(close(pair.fd));
		assert_returns(epoll_wait(set, &event, 1, 0), 0);
		must(close(set));
		must(close(pair.peer));
	}
}

static const struct suite_case cases[] = {
	CASE(block_in_accept),
	CASE(wait_in_exclusive_sets),
	CASE(wait_in_one_set),
	CASE(child_accepts_what_was_queued_before_the_fork),
	CASE(child_closes_the_listener_and_the_parent_serves),
	CASE(child_waits_in_an_inherited_set),
	CASE(edge_goes_to_one_process),
	CASE(oneshot_is_spent_for_both_and_rearmed_for_both),
	CASE(child_removes_for_both),
	CASE(child_adds_and_wakes_the_parent),
	CASE(child_hears_of_a_socket_that_it_never_held),
	CASE(entry_lasts_until_the_last_process_closes),
	CASE(child_closes_the_set_and_the_parent_waits_on),
	CASE(set_outlives_the_parents_copy),
	CASE(close_removes_once_the_child_is_reaped),
};

GROUP(workers, cases);
