/* How sockets join and leave epoll sets. */
#include "../suite.h"

static void second_add_gives_eexist(void)
{
	int fd = pair_open().fd;
	int set = watch_one(fd, EPOLLIN);

	assert_fails(watch(set, EPOLL_CTL_ADD, fd, EPOLLOUT), EEXIST);
	expect_no_event(set);
}

static void absent_socket_gives_enoent(void)
{
	int set = watch_one(pair_open().fd, EPOLLIN);
	int fd = pair_open().fd;

	assert_fails(watch(set, EPOLL_CTL_MOD, fd, EPOLLIN), ENOENT);
	assert_fails(watch(set, EPOLL_CTL_DEL, fd, 0), ENOENT);
}

static void bad_descriptors(void)
{
	int fd = pair_open().fd;
	int set = watch_one(fd, EPOLLIN);

	assert_fails(watch(closed_descriptor(), EPOLL_CTL_ADD, fd, EPOLLIN), EBADF);
	assert_fails(watch(set, EPOLL_CTL_ADD, closed_descriptor(), EPOLLIN), EBADF);
	assert_fails(watch(idle_pipe(), EPOLL_CTL_ADD, fd, EPOLLIN), EINVAL);
	assert_fails(watch(pair_open().fd, EPOLL_CTL_ADD, fd, EPOLLIN), EINVAL);
	assert_fails(watch(set, EPOLL_CTL_ADD, set, EPOLLIN), EINVAL);
}

static void bad_operation_or_event(void)
{
	int fd = pair_open().fd;
	int set = must(epoll_create1(0));

	assert_fails(watch(set, 99, fd, EPOLLIN), EINVAL);
	assert_fails(epoll_ctl(set, EPOLL_CTL_ADD, fd, NULL), EFAULT);
}

static void exclusive_has_its_limits(void)
{
	struct listener listener = tested_listener(BACKLOG);
	int set = must(epoll_create1(0));
	int fd = listener.fd;

	assert_fails(watch(set, EPOLL_CTL_ADD, fd, EPOLLEXCLUSIVE | EPOLLONESHOT), EINVAL);
	assert_fails(watch(set, EPOLL_CTL_ADD, fd, EPOLLEXCLUSIVE | EPOLLRDHUP), EINVAL);
	assert_returns(watch(set, EPOLL_CTL_ADD, fd, EPOLLEXCLUSIVE | EPOLLIN), 0);
	assert_fails(watch(set, EPOLL_CTL_MOD, fd, EPOLLIN), EINVAL);
	peer_connect(listener.address);
	expect_event(set, fd, EPOLLIN);
}

static void mod_changes_events_and_data(void)
{
	struct epoll_event event = { .events = EPOLLOUT, .data.u64 = 0xfedcba9876543210 };
	int fd = pair_open().fd;
	int set = watch_one(fd, EPOLLIN);

	assert_returns(epoll_ctl(set, EPOLL_CTL_MOD, fd, &event), 0);
	memset(&event, 0, sizeof(event));
	assert_returns(epoll_wait(set, &event, 1, 0), 1);
	assert_int_equal(event.events, EPOLLOUT);
	assert_int_equal(event.data.u64, 0xfedcba9876543210);
	assert_returns(watch(set, EPOLL_CTL_MOD, fd, EPOLLIN), 0);
	expect_no_event(set);
}

static void any_data_value_comes_back(void)
{
	const uint64_t values[] = { 0, 1, UINT32_MAX, INT64_MAX, UINT64_MAX - 1, UINT64_MAX };
	int set = watch_one(pair_open().fd, EPOLLIN);
	int fd = ready_pipe();

	for (size_t i = 0; i < COUNT(values); i++) {
		struct epoll_event event = { .events = EPOLLIN, .data.u64 = values[i] };

		must(epoll_ctl(set, i ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, fd, &event));
		event.data.u64 = ~values[i];
		assert_returns(epoll_wait(set, &event, 1, WAIT_LIMIT_MS), 1);
		assert_int_equal(event.data.u64, values[i]);
	}
}

static void mod_rearms_an_edge(void)
{
	int fd = pair_holding("x").fd;
	int set = watch_one(fd, EPOLLIN | EPOLLET);

	expect_event(set, fd, EPOLLIN);
	assert_returns(watch(set, EPOLL_CTL_MOD, fd, EPOLLIN | EPOLLET), 0);
	expect_event(set, fd, EPOLLIN);
	expect_no_event(set);
}

static void del_drops_a_pending_event(void)
{
	int fd = pair_holding("x").fd;
	int set = watch_one(fd, EPOLLIN);

	assert_returns(epoll_ctl(set, EPOLL_CTL_DEL, fd, NULL), 0);
	expect_no_event(set);
	assert_returns(watch(set, EPOLL_CTL_ADD, fd, EPOLLIN), 0);
	expect_event(set, fd, EPOLLIN);
}

static void sets_are_independent(void)
{
	struct pair pair = pair_open();
	int sets[8];

	for (size_t i = 0; i < COUNT(sets); i++)
		sets[i] = watch_one(pair.fd, EPOLLIN | EPOLLET);
	must(close(sets[0]));
	must(watch(sets[1], EPOLL_CTL_DEL, pair.fd, 0));
	send_text(pair.peer, "x");
	for (size_t i = 2; i < COUNT(sets); i++)
		expect_event(sets[i], pair.fd, EPOLLIN);
	expect_no_event(sets[1]);
}

static void added_before_connect(void)
{
	struct listener listener = peer_listener();
	int fd = tested_socket(SOCK_NONBLOCK);
	int set = watch_one(fd, EPOLLIN | EPOLLOUT | EPOLLET);

	expect_event(set, fd, EPOLLOUT | EPOLLHUP);
	assert_fails(connect_to(fd, listener.address), EINPROGRESS);
	expect_event(set, fd, EPOLLOUT);
	assert_carried(fd);
	send_text(peer_accept(listener.fd), "x");
	await_events(fd, POLLIN);
	expect_event(set, fd, EPOLLIN | EPOLLOUT);
}

static void added_before_connect_can_be_changed(void)
{
	int fd = tested_socket(0);
	int set = watch_one(fd, EPOLLIN);

	must(connect_to(fd, peer_listener().address));
	assert_carried(fd);
	expect_no_event(set);
	assert_fails(watch(set, EPOLL_CTL_ADD, fd, EPOLLIN), EEXIST);
	assert_returns(watch(set, EPOLL_CTL_MOD, fd, EPOLLOUT), 0);
	expect_event(set, fd, EPOLLOUT);
	assert_returns(watch(set, EPOLL_CTL_DEL, fd, 0), 0);
	expect_no_event(set);
}

static void added_before_a_refused_connect(void)
{
	int fd = tested_socket(SOCK_NONBLOCK);
	int set = watch_one(fd, EPOLLOUT);

	assert_fails(connect_to(fd, peer_bound().address), EINPROGRESS);
	await_reset(fd);
	expect_event(set, fd, EPOLLOUT | EPOLLERR | EPOLLHUP);
}

static void added_while_connecting(void)
{
	int fd = tested_connect_start(peer_listener().address);

	expect_event(watch_one(fd, EPOLLIN | EPOLLOUT), fd, EPOLLOUT);
	assert_carried(fd);
}

static void added_before_listen(void)
{
	struct listener listener = tested_bound();
	int set = watch_one(listener.fd, EPOLLIN);

	must(listen(listener.fd, BACKLOG));
	expect_no_event(set);
	peer_connect(listener.address);
	expect_event(set, listener.fd, EPOLLIN);
	tested_accept(listener.fd);
	expect_no_event(set);
}

static void listener_with_both_kinds_of_client_is_one_entry(void)
{
	struct listener listener = tested_listener(BACKLOG);
	int level = watch_one(listener.fd, EPOLLIN);
	int once = watch_one(listener.fd, EPOLLIN | EPOLLONESHOT);

	peer_connect(listener.address);
	expect_event(once, listener.fd, EPOLLIN);
	kernel_connect(listener.address);
	expect_no_event(once);
	expect_event(level, listener.fd, EPOLLIN);
	must(watch(level, EPOLL_CTL_DEL, listener.fd, 0));
	expect_no_event(level);
}

static void close_removes(void)
{
	int fd = pair_holding("x").fd;
	int set = watch_one(fd, EPOLLIN);

	expect_event(set, fd, EPOLLIN);
	must(close(fd));
	assert_fails(watch(set, EPOLL_CTL_DEL, fd, 0), EBADF);
	expect_no_event(set);
}

static void set_does_not_keep_a_connection_open(void)
{
	struct pair pair = pair_open();

	watch_one(pair.fd, EPOLLIN);
	must(close(pair.fd));
	expect_end(pair.peer);
}

static void reused_number_starts_outside_the_set(void)
{
	int fd = pair_open().fd;
	int set = watch_one(fd, EPOLLOUT);

	must(dup2(pair_holding("x").fd, fd));
	expect_no_event(set);
	assert_fails(watch(set, EPOLL_CTL_MOD, fd, EPOLLIN), ENOENT);
	assert_returns(watch(set, EPOLL_CTL_ADD, fd, EPOLLIN), 0);
	expect_event(set, fd, EPOLLIN);
}

static void entry_lasts_until_the_last_copy_closes(void)
{
	struct pair pair = pair_open();
	int set = watch_one(pair.fd, EPOLLIN);
	int copy = must(dup(pair.fd));

	must(close(pair.fd));
	send_text(pair.peer, "x");
	expect_event(set, pair.fd, EPOLLIN);
	assert_fails(watch(set, EPOLL_CTL_DEL, copy, 0), ENOENT);
	must(close(copy));
	expect_no_event(set);
}

static void copies_are_separate_entries(void)
{
	int fd = pair_holding("x").fd;
	int copy = must(dup(fd));
	int set = watch_one(fd, EPOLLIN);
	struct epoll_event events[4];

	assert_returns(watch(set, EPOLL_CTL_ADD, copy, EPOLLOUT), 0);
	assert_returns(epoll_wait(set, events, COUNT(events), 0), 2);
	assert_returns(watch(set, EPOLL_CTL_DEL, fd, 0), 0);
	expect_event(set, copy, EPOLLOUT);
}

static void copy_of_a_set_is_the_same_set(void)
{
	int fd = pair_holding("x").fd;
	int set = must(epoll_create(1));
	int copy = must(dup(set));

	must(watch(set, EPOLL_CTL_ADD, fd, EPOLLIN));
	must(close(set));
	assert_fails(watch(copy, EPOLL_CTL_ADD, fd, EPOLLIN), EEXIST);
	expect_event(copy, fd, EPOLLIN);
}

static void new_set_on_an_old_number_is_empty(void)
{
	int set = watch_one(pair_holding("x").fd, EPOLLIN);

	must(close(set));
	assert_returns(epoll_create1(EPOLL_CLOEXEC), set);
	expect_no_event(set);
}

static const struct suite_case cases[] = {
	CASE(second_add_gives_eexist),
	CASE(absent_socket_gives_enoent),
	CASE(bad_descriptors),
	CASE(bad_operation_or_event),
	CASE(exclusive_has_its_limits),
	CASE(mod_changes_events_and_data),
	CASE(any_data_value_comes_back),
	CASE(mod_rearms_an_edge),
	CASE(del_drops_a_pending_event),
	CASE(sets_are_independent),
	CASE(added_before_connect),
	CASE(added_before_connect_can_be_changed),
	CASE(added_before_a_refused_connect),
	CASE(added_while_connecting),
	CASE(added_before_listen),
	CASE(listener_with_both_kinds_of_client_is_one_entry),
	CASE(close_removes),
	CASE(set_does_not_keep_a_connection_open),
	CASE(reused_number_starts_outside_the_set),
	CASE(entry_lasts_until_the_last_copy_closes),
	CASE(copies_are_separate_entries),
	CASE(copy_of_a_set_is_the_same_set),
	CASE(new_set_on_an_old_number_is_empty),
};

GROUP(epoll_ctl, cases);
