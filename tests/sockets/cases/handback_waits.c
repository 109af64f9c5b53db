/* Blocked calls, epoll entries, copies and settings follow a connection to the kernel. */
#include "../suite.h"

static struct pair pair;
static int set;

static void every_wait_goes_on(escape_route *route)
{
	pair = pair_cloexec();
	struct task *poller = task_block(call_poll_in, pair.fd);
	struct task *selector = task_block(call_select_in, pair.fd);
	struct task *waiter = task_block(call_epoll_wait, watch_one(pair.fd, EPOLLIN));
	struct task *peers_reader = task_block(call_recv, pair.peer);

	hand_back(pair.fd, route);
	assert_still_blocked(waiter);
	send_text(pair.peer, "x");
	assert_returns(task_finish(poller), POLLIN);
	assert_returns(task_finish(selector), 1);
	assert_returns(task_finish(waiter), pair.fd);
	send_text(pair.fd, "yz");
	assert_returns(task_finish(peers_reader), 2);
}
ON_EVERY_ROUTE(every_wait_goes_on)

static long call_recv_six(int fd)
{
	char got[7] = "";

	assert_returns(recv(fd, got, 6, MSG_WAITALL), 6);
	assert_string_equal(got, "abcdef");
	return 0;
}

static void waitall_spans_it(void)
{
	pair = pair_holding("abc");
	struct task *reader = task_block(call_recv_six, pair.fd);

	hand_back(pair.fd, by_fdopen);
	assert_still_blocked(reader);
	send_text(pair.peer, "def");
	task_finish(reader);
}

static long call_large_write(int fd)
{
	return write(fd, stream_make(16 * MIB), 16 * MIB);
}

static void large_write_spans_it(void)
{
	pair = pair_open();
	set_int_option(pair.fd, SOL_SOCKET, SO_SNDBUF, 100000);
	struct task *writer = task_block(call_large_write, pair.fd);

	hand_back(pair.fd, by_fdopen);
	stream_expect(pair.peer, 0, 16 * MIB);
	assert_returns(task_finish(writer), 16 * MIB);
}

/* Waits until the call blocks, closes its descriptor, and hands back through a copy. */
static struct task *close_under(task_call *call, bool keep_copy)
{
	int copy = must(dup(pair.fd));
	struct task *task = task_block(call, pair.fd);

	must(dup2(idle_pipe(), pair.fd));
	hand_back(copy, by_fdopen);
	if (!keep_copy)
		must(close(copy));
	return task;
}

static void recv_outlives_its_descriptor(void)
{
	pair = pair_open();
	struct task *reader = close_under(call_recv, false);

	assert_still_blocked(reader);
	assert_quiet(pair.peer, POLLIN);
	send_text(pair.peer, "abc");
	assert_returns(task_finish(reader), 3);
	expect_end(pair.peer);
}

static void recv_without_its_descriptor_reports_a_reset(void)
{
	pair = pair_open();
	struct task *reader = close_under(call_recv, true);

	abort_connection(pair.peer);
	assert_fails(task_finish(reader), ECONNRESET);
}

static void large_write_outlives_its_descriptor(void)
{
	pair = pair_open();
	struct task *writer = close_under(call_large_write, false);

	assert_returns(stream_drain(pair.peer), 16 * MIB);
	assert_returns(task_finish(writer), 16 * MIB);
}

static void child_does_not_hold_a_closed_descriptors_connection(void)
{
	pair = pair_open();
	struct task *reader = close_under(call_recv, false);

	if (!must(fork()))
		_exit(poll(&(struct pollfd){ pair.peer, POLLIN }, 1, 2 * WAIT_LIMIT_MS) != 1);
	send_text(pair.peer, "abc");
	assert_returns(task_finish(reader), 3);
	await_events(pair.peer, POLLRDHUP);
}

static void blocked_recv_still_expires(void)
{
	pair = pair_open();
	set_timeout(pair.fd, SO_RCVTIMEO, 300);
	struct task *reader = task_start(call_recv, pair.fd);

	usleep(QUIET_MS * 1000);
	hand_back(pair.fd, by_fdopen);
	assert_fails(task_finish(reader), EAGAIN);
}

static void blocked_recv_still_takes_signals(void)
{
	pair = pair_holding("abc");
	count_signal(SIGUSR1, 0);
	expect_text(pair.fd, "abc");
	struct task *reader = task_block(call_recv, pair.fd);

	hand_back(pair.fd, by_fdopen);
	assert_fails(task_interrupt(reader, SIGUSR1), EINTR);
}

static struct listener full;

static long call_connect(int fd)
{
	return connect_to(fd, full.address);
}

static void blocked_connect_goes_on(void)
{
	int fd = tested_socket(0);

	full = peer_full_listener();
	struct task *connector = task_block(call_connect, fd);

	by_fdopen(fd);
	assert_still_blocked(connector);
	peer_make_room(full);
	assert_returns(task_finish(connector), 0);
	assert_handed_back(fd);
	assert_talks(fd, peer_accept(full.fd));
}

static void hand_back_watched(uint32_t events)
{
	pair = pair_open();
	set = watch_one(pair.fd, events);
	hand_back(pair.fd, by_fdopen);
}

static void entry_can_be_changed_and_removed(void)
{
	hand_back_watched(EPOLLIN);
	expect_no_event(set);
	assert_fails(watch(set, EPOLL_CTL_ADD, pair.fd, EPOLLIN), EEXIST);
	must(watch(set, EPOLL_CTL_MOD, pair.fd, EPOLLOUT));
	expect_event(set, pair.fd, EPOLLOUT);
	must(watch(set, EPOLL_CTL_DEL, pair.fd, 0));
	expect_no_event(set);
}

static void close_removes_the_entry(void)
{
	hand_back_watched(EPOLLOUT);
	expect_event(set, pair.fd, EPOLLOUT);
	must(close(pair.fd));
	expect_no_event(set);
	expect_end(pair.peer);
}

static void edge_stays_an_edge(void)
{
	hand_back_watched(EPOLLIN | EPOLLET);
	send_text(pair.peer, "x");
	expect_event(set, pair.fd, EPOLLIN);
	expect_no_event(set);
}

static void unreported_edge_is_kept(void)
{
	pair = pair_open();
	set = watch_one(pair.fd, EPOLLIN | EPOLLET);
	deliver(pair, "x");
	hand_back(pair.fd, by_fdopen);
	expect_event(set, pair.fd, EPOLLIN);
}

static void spent_oneshot_stays_spent(void)
{
	pair = pair_holding("x");
	set = watch_one(pair.fd, EPOLLIN | EPOLLONESHOT);
	expect_event(set, pair.fd, EPOLLIN);
	hand_back(pair.fd, by_fdopen);
	expect_no_event(set);
	must(watch(set, EPOLL_CTL_MOD, pair.fd, EPOLLIN));
	expect_event(set, pair.fd, EPOLLIN);
}

static void peers_entry_follows(void)
{
	pair = pair_open();
	set = watch_one(pair.peer, EPOLLIN | EPOLLET);
	hand_back(pair.fd, by_fdopen);
	expect_no_event(set);
	send_text(pair.fd, "x");
	expect_event(set, pair.peer, EPOLLIN);
	expect_text(pair.peer, "x");
	must(watch(set, EPOLL_CTL_DEL, pair.peer, 0));
}

static void copies_and_their_entries_follow(void)
{
	pair = pair_open();
	int copy = must(fcntl(pair.fd, F_DUPFD_CLOEXEC, 50));
	int peers_copy = must(fcntl(pair.peer, F_DUPFD_CLOEXEC, 60));
	int first = watch_one(pair.fd, EPOLLIN);
	int second = watch_one(copy, EPOLLIN);

	hand_back(pair.fd, by_fdopen);
	send_text(peers_copy, "x");
	expect_event(first, pair.fd, EPOLLIN);
	expect_event(second, copy, EPOLLIN);
	expect_text(copy, "x");
	assert_returns(fcntl(peers_copy, F_GETFD), FD_CLOEXEC);
	assert_returns(fcntl(pair.peer, F_GETFD), 0);
	must(close(pair.fd));
	assert_talks(copy, pair.peer);
}

static void settings_of_both_ends_follow(escape_route *route)
{
	pair = pair_cloexec();
	settings_apply(pair.fd);
	settings_apply(pair.peer);
	set_nonblocking(pair.fd, true);
	set_nonblocking(pair.peer, true);
	hand_back(pair.fd, route);
	assert_true(must(fcntl(pair.peer, F_GETFL)) & O_NONBLOCK);
	assert_fails(call_recv(pair.fd), EAGAIN);
	assert_fails(call_recv(pair.peer), EAGAIN);
	assert_settings(pair.fd);
	assert_settings(pair.peer);
}
ON_EVERY_ROUTE(settings_of_both_ends_follow)

static void inherited_settings_follow(void)
{
	struct listener listener = tested_listener(BACKLOG);

	settings_apply(listener.fd);
	peer_queue_on(listener);
	int fd = tested_accept(listener.fd);

	hand_back(fd, by_exec);
	assert_settings(fd);
}

static void corked_bytes_follow(void)
{
	pair = pair_open();
	set_int_option(pair.fd, IPPROTO_TCP, TCP_CORK, 1);
	send_text(pair.fd, "abc");
	hand_back(pair.fd, by_fdopen);
	assert_returns(int_option(pair.fd, IPPROTO_TCP, TCP_CORK), 1);
	set_int_option(pair.fd, IPPROTO_TCP, TCP_CORK, 0);
	expect_text(pair.peer, "abc");
}

static void wait_and_answer(int fd)
{
	expect_event(set, fd, EPOLLIN);
	expect_text(fd, "ping");
	send_text(fd, "pong");
}

static void assert_child_follows(int fd, int other_end)
{
	set = watch_one(fd, EPOLLIN);
	pid_t child = child_block(wait_and_answer, fd);

	hand_back(pair.fd, by_fdopen);
	must(close(fd));
	send_text(other_end, "ping");
	expect_text(other_end, "pong");
	child_finish(child);
	expect_end(other_end);
}

static void child_that_waits_follows(void)
{
	pair = pair_open();
	assert_child_follows(pair.fd, pair.peer);
}

static void child_that_waits_on_the_other_end_follows(void)
{
	pair = pair_open();
	assert_child_follows(pair.peer, pair.fd);
}

static void fin_waits_for_a_child_that_never_looks(void)
{
	pair = pair_open();
	pid_t child = child_start(child_idles, pair.peer);

	hand_back(pair.fd, by_fdopen);
	must(close(pair.peer));
	assert_quiet(pair.fd, POLLIN);
	child_kill(child);
	expect_end(pair.fd);
}

static void other_end_closes_without_ever_looking(void)
{
	pair = pair_open();
	hand_back(pair.fd, by_fdopen);
	must(close(pair.peer));
	expect_end(pair.fd);
}

static void other_end_aborts_without_ever_looking(void)
{
	pair = pair_open();
	set_linger(pair.peer, 0);
	hand_back(pair.fd, by_fdopen);
	must(close(pair.peer));
	assert_fails(call_recv(pair.fd), ECONNRESET);
}

static void spent_oneshot_hides_even_a_reset(void)
{
	pair = pair_holding("x");
	set = watch_one(pair.fd, EPOLLIN | EPOLLONESHOT);
	expect_event(set, pair.fd, EPOLLIN);
	hand_back(pair.fd, by_fdopen);
	peer_resets(pair);
	expect_no_event(set);
}

static long call_recv_all(int fd)
{
	char bytes[8];

	return recv(fd, bytes, sizeof(bytes), MSG_WAITALL);
}

static void waitall_still_expires_with_its_part(void)
{
	pair = pair_holding("abc");
	set_timeout(pair.fd, SO_RCVTIMEO, 300);
	struct task *reader = task_start(call_recv_all, pair.fd);

	await(unread_bytes(pair.fd) == 0);
	hand_back(pair.fd, by_fdopen);
	assert_returns(task_finish(reader), 3);
}

static void add_a_ready_connection(int shared_set)
{
	must(watch(shared_set, EPOLL_CTL_ADD, pair_holding("x").fd, EPOLLIN));
	child_idles(shared_set);
}

static void set_shared_before_any_socket(void)
{
	struct epoll_event event;

	set = must(epoll_create1(0));
	child_start(add_a_ready_connection, set);
	assert_returns(epoll_wait(set, &event, 1, WAIT_LIMIT_MS), 1);
	assert_int_equal(event.events, EPOLLIN);
}

/* clang-format off */
static const struct suite_case cases[] = {
	ROUTE_CASES(every_wait_goes_on)
	CASE(waitall_spans_it),
	CASE(large_write_spans_it),
	CASE(blocked_recv_still_expires),
	CASE(recv_outlives_its_descriptor),
	CASE(recv_without_its_descriptor_reports_a_reset),
	CASE(large_write_outlives_its_descriptor),
	CASE(child_does_not_hold_a_closed_descriptors_connection),
	CASE(blocked_recv_still_takes_signals),
	CASE(blocked_connect_goes_on),
	CASE(entry_can_be_changed_and_removed),
	CASE(close_removes_the_entry),
	CASE(edge_stays_an_edge),
	CASE(unreported_edge_is_kept),
	CASE(spent_oneshot_stays_spent),
	CASE(peers_entry_follows),
	CASE(copies_and_their_entries_follow),
	ROUTE_CASES(settings_of_both_ends_follow)
	CASE(inherited_settings_follow),
	CASE(corked_bytes_follow),
	CASE(child_that_waits_follows),
	CASE(child_that_waits_on_the_other_end_follows),
	CASE(fin_waits_for_a_child_that_never_looks),
	CASE(other_end_closes_without_ever_looking),
	CASE(other_end_aborts_without_ever_looking),
	CASE(spent_oneshot_hides_even_a_reset),
	CASE(waitall_still_expires_with_its_part),
	CASE(set_shared_before_any_socket),
};
/* clang-format on */

GROUP(handback_waits, cases);
