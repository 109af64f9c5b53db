/* Listeners and their queues. */
#include "../suite.h"

#include <sys/resource.h>

static int accept_with(struct listener listener, int flags)
{
	peer_queue_on(listener);
	int fd = must(accept4(listener.fd, NULL, NULL, flags));

	assert_carried(fd);
	return fd;
}

static void assert_serves(struct listener listener)
{
	int peer = peer_queue_on(listener);

	assert_talks(tested_accept(listener.fd), peer);
}

static void gives_the_peer_address(void)
{
	struct listener listener = tested_listener(BACKLOG);
	int peer = peer_connect(listener.address);
	struct sockaddr_in from[2] = { 0 };
	socklen_t length = sizeof(from);

	assert_carried(must(accept(listener.fd, (struct sockaddr *)from, &length)));
	assert_int_equal(length, sizeof(from[0]));
	assert_same_endpoint(from[0], own_name(peer));
}

static void truncates_the_address(void)
{
	struct listener listener = tested_listener(BACKLOG);
	struct sockaddr_in source = own_name(peer_connect(listener.address));
	struct sockaddr_in from = { .sin_addr.s_addr = 0x55555555 };
	socklen_t length = offsetof(struct sockaddr_in, sin_addr);

	assert_carried(must(accept(listener.fd, (struct sockaddr *)&from, &length)));
	assert_int_equal(length, sizeof(from));
	assert_int_equal(from.sin_port, source.sin_port);
	assert_int_equal(from.sin_addr.s_addr, 0x55555555);
}

static void empty_queue_gives_eagain(void)
{
	struct listener listener = tested_listener(BACKLOG);

	set_nonblocking(listener.fd, true);
	assert_fails(call_accept(listener.fd), EAGAIN);
	assert_serves(listener);
	assert_fails(call_accept(listener.fd), EAGAIN);
}

static void listener_flags_are_not_inherited(void)
{
	struct listener listener = tested_listener(BACKLOG);

	set_nonblocking(listener.fd, true);
	must(fcntl(listener.fd, F_SETFD, FD_CLOEXEC));
	int fd = accept_with(listener, 0);

	assert_returns(fcntl(fd, F_GETFL) & O_NONBLOCK, 0);
	assert_returns(fcntl(fd, F_GETFD), 0);
	task_block(call_recv, fd);
}

static void accept4_nonblock(void)
{
	int fd = accept_with(tested_listener(BACKLOG), SOCK_NONBLOCK);

	assert_returns(fcntl(fd, F_GETFL) & O_NONBLOCK, O_NONBLOCK);
	assert_returns(fcntl(fd, F_GETFD), 0);
	assert_fails(call_recv(fd), EAGAIN);
}

static void accept4_cloexec(void)
{
	int fd = accept_with(tested_listener(BACKLOG), SOCK_CLOEXEC);

	assert_returns(fcntl(fd, F_GETFL) & O_NONBLOCK, 0);
	assert_returns(fcntl(fd, F_GETFD), FD_CLOEXEC);
}

static void bad_flags_keep_the_connection_queued(void)
{
	struct listener listener = tested_listener(BACKLOG);
	int peer = peer_queue_on(listener);

	assert_fails(accept4(listener.fd, NULL, NULL, 1), EINVAL);
	assert_talks(tested_accept(listener.fd), peer);
}

static void needs_a_listener(void)
{
	assert_fails(call_accept(tested_bound().fd), EINVAL);
	assert_fails(call_accept(idle_pipe()), ENOTSOCK);
	assert_fails(call_accept(closed_descriptor()), EBADF);
}

static void takes_the_lowest_free_descriptor(void)
{
	struct listener listener = tested_listener(BACKLOG);

	peer_queue_on(listener);
	int lowest = closed_descriptor();

	assert_returns(tested_accept(listener.fd), lowest);
}

static void out_of_descriptors_keeps_the_connection_queued(void)
{
	struct listener listener = tested_listener(BACKLOG);
	int peer = peer_queue_on(listener);
	struct rlimit limit;

	must(getrlimit(RLIMIT_NOFILE, &limit));
	must(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ closed_descriptor(), limit.rlim_max }));
	assert_fails(call_accept(listener.fd), EMFILE);
	must(setrlimit(RLIMIT_NOFILE, &limit));
	assert_talks(tested_accept(listener.fd), peer);
}

static void queue_is_first_in_first_out(void)
{
	struct listener listener = tested_listener(BACKLOG);
	int first = peer_queue_on(listener);
	int second = peer_connect(listener.address);

	assert_same_endpoint(peer_name(tested_accept(listener.fd)), own_name(first));
	assert_same_endpoint(peer_name(tested_accept(listener.fd)), own_name(second));
}

static void whole_backlog_connects_before_any_accept(void)
{
	struct listener listener = tested_listener(BACKLOG);

	for (int i = 0; i < BACKLOG; i++)
		send_text(peer_connect(listener.address), "queued");
	for (int i = 0; i < BACKLOG; i++)
		expect_text(tested_accept(listener.fd), "queued");
	assert_mask(listener.fd, 0);
}

static void full_queue_delays_a_client(void)
{
	struct listener listener = tested_listener(BACKLOG);

	peer_queue_on(listener);
	assert_returns(listen(listener.fd, 0), 0);
	int late = peer_connect_start(listener.address);

	assert_quiet(late, POLLOUT);
	assert_returns(listen(listener.fd, BACKLOG), 0);
	tested_accept(listener.fd);
	await_events(late, POLLOUT);
	assert_talks(tested_accept(listener.fd), late);
}

static void zero_backlog_serves(void)
{
	assert_serves(tested_listener(0));
}

static void negative_backlog_serves(void)
{
	assert_serves(tested_listener(-1));
}

static void repeated_listen_keeps_the_queue(void)
{
	struct listener listener = tested_listener(BACKLOG);
	int peer = peer_queue_on(listener);

	assert_returns(listen(listener.fd, 2 * BACKLOG), 0);
	assert_talks(tested_accept(listener.fd), peer);
	assert_serves(listener);
}

static void listen_binds_an_unbound_socket(void)
{
	int fd = tested_socket(0);

	assert_returns(listen(fd, BACKLOG), 0);
	assert_int_equal(own_name(fd).sin_addr.s_addr, INADDR_ANY);
	assert_serves((struct listener){ fd, local_endpoint(own_name(fd).sin_port) });
}

static void bound_socket_refuses_until_it_listens(void)
{
	struct listener listener = tested_bound();

	assert_refuses(listener.address);
	assert_returns(int_option(listener.fd, SOL_SOCKET, SO_ACCEPTCONN), 0);
	assert_returns(listen(listener.fd, BACKLOG), 0);
	assert_returns(int_option(listener.fd, SOL_SOCKET, SO_ACCEPTCONN), 1);
	assert_serves(listener);
}

static void listening_port_is_taken(void)
{
	int fd = tested_socket(0);

	set_int_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	assert_fails(bind_to(fd, tested_listener(BACKLOG).address), EADDRINUSE);
}

static void data_and_fin_wait_in_the_queue(void)
{
	struct listener listener = tested_listener(BACKLOG);
	int peer = peer_queue_on(listener);

	send_text(peer, "early");
	must(shutdown(peer, SHUT_WR));
	assert_quiet(peer, POLLIN);
	int fd = tested_accept(listener.fd);

	expect_text(fd, "early");
	expect_end(fd);
}

static void reset_in_the_queue_is_still_accepted(void)
{
	struct listener listener = tested_listener(BACKLOG);

	abort_connection(peer_queue_on(listener));
	assert_quiet(listener.fd, POLLOUT);
	int fd = must(call_accept(listener.fd));

	await_reset(fd);
	assert_fails(call_recv(fd), ECONNRESET);
}

static void close_resets_the_queue(void)
{
	struct listener listener = tested_listener(BACKLOG);
	int peer = peer_queue_on(listener);

	assert_returns(close(listener.fd), 0);
	await_reset(peer);
	assert_fails(call_recv(peer), ECONNRESET);
}

static void close_refuses_new_clients(void)
{
	struct listener listener = tested_listener(BACKLOG);

	assert_serves(listener);
	assert_returns(close(listener.fd), 0);
	assert_refuses(listener.address);
}

static void close_frees_the_port_at_once(void)
{
	struct listener listener = tested_listener(BACKLOG);

	assert_returns(close(listener.fd), 0);
	listener.fd = tested_socket(0);
	assert_returns(bind_to(listener.fd, listener.address), 0);
	assert_returns(listen(listener.fd, BACKLOG), 0);
	assert_serves(listener);
}

static void reuseaddr_restarts_beside_old_connections(void)
{
	struct sockaddr_in address = local_endpoint(0);

	for (int generation = 0; generation < 3; generation++) {
		int fd = tested_socket(0);

		set_int_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
		assert_returns(bind_to(fd, address), 0);
		assert_returns(listen(fd, BACKLOG), 0);
		address = own_name(fd);
		assert_serves((struct listener){ fd, address });
		assert_returns(close(fd), 0);
	}
}

static void shutdown_stops_listening(void)
{
	struct listener listener = tested_listener(BACKLOG);
	int peer = peer_queue_on(listener);

	assert_returns(shutdown(listener.fd, SHUT_RD), 0);
	assert_fails(call_accept(listener.fd), EINVAL);
	await_reset(peer);
	assert_refuses(listener.address);
}

static void shutdown_for_writing_changes_nothing(void)
{
	struct listener listener = tested_listener(BACKLOG);

	assert_returns(shutdown(listener.fd, SHUT_WR), 0);
	assert_serves(listener);
}

static void listens_again_after_shutdown(void)
{
	struct listener listener = tested_listener(BACKLOG);

	assert_returns(shutdown(listener.fd, SHUT_RDWR), 0);
	assert_returns(listen(listener.fd, BACKLOG), 0);
	/* If the kernel chose the port, it chooses a new one now. */
	listener.address = own_name(listener.fd);
	assert_serves(listener);
}

static void listener_moves_no_data(void)
{
	struct listener listener = tested_listener(BACKLOG);
	int count;

	assert_fails(call_recv(listener.fd), ENOTCONN);
	assert_fails(send(listener.fd, "x", 1, MSG_NOSIGNAL), EPIPE);
	assert_fails(ioctl(listener.fd, FIONREAD, &count), EINVAL);
	assert_serves(listener);
}

static void kernel_and_accelerated_clients_mix(void)
{
	struct listener listener = tested_listener(BACKLOG);
	int from_kernel = 0;

	for (int i = 0; i < 4; i++) {
		send_text(kernel_connect(listener.address), "k");
		send_text(peer_connect(listener.address), "p");
	}
	for (int i = 0; i < 8; i++) {
		int fd = must(call_accept(listener.fd));
		char origin = 0;

		assert_returns(read(fd, &origin, 1), 1);
		if (origin == 'k')
			from_kernel += kernel_carries(fd);
		else
			assert_carried(fd);
	}
	assert_int_equal(from_kernel, 4);
	assert_mask(listener.fd, 0);
}

static void kernel_client_wakes_every_kind_of_wait(void)
{
	struct listener listener = tested_listener(BACKLOG);
	int set = watch_one(listener.fd, EPOLLIN);
	struct task *polling = task_block(call_poll_in, listener.fd);
	struct task *selecting = task_block(call_select_in, listener.fd);
	struct task *waiting = task_block(call_epoll_wait, set);

	kernel_connect(listener.address);
	assert_returns(task_finish(polling), POLLIN);
	assert_returns(task_finish(selecting), 1);
	assert_returns(task_finish(waiting), listener.fd);
	must(call_accept(listener.fd));

	struct task *accepting = task_block(call_accept, listener.fd);
	int client = kernel_connect(listener.address);

	assert_talks(must(task_finish(accepting)), client);
}

static void serves_many_short_connections(void)
{
	struct listener listener = tested_listener(BACKLOG);

	for (int i = 0; i < 200; i++) {
		int peer = peer_connect(listener.address);
		int fd = tested_accept(listener.fd);

		assert_talks(fd, peer);
		assert_returns(close(i % 2 ? fd : peer), 0);
		expect_end(i % 2 ? peer : fd);
		assert_returns(close(i % 2 ? peer : fd), 0);
	}
}

static const struct suite_case cases[] = {
	CASE(gives_the_peer_address),
	CASE(truncates_the_address),
	CASE(empty_queue_gives_eagain),
	CASE(listener_flags_are_not_inherited),
	CASE(accept4_nonblock),
	CASE(accept4_cloexec),
	CASE(bad_flags_keep_the_connection_queued),
	CASE(needs_a_listener),
	CASE(takes_the_lowest_free_descriptor),
	CASE(out_of_descriptors_keeps_the_connection_queued),
	CASE(queue_is_first_in_first_out),
	CASE(whole_backlog_connects_before_any_accept),
	CASE(full_queue_delays_a_client),
	CASE(zero_backlog_serves),
	CASE(negative_backlog_serves),
	CASE(repeated_listen_keeps_the_queue),
	CASE(listen_binds_an_unbound_socket),
	CASE(bound_socket_refuses_until_it_listens),
	CASE(listening_port_is_taken),
	CASE(data_and_fin_wait_in_the_queue),
	CASE(reset_in_the_queue_is_still_accepted),
	CASE(close_resets_the_queue),
	CASE(close_refuses_new_clients),
	CASE(close_frees_the_port_at_once),
	CASE(reuseaddr_restarts_beside_old_connections),
	CASE(shutdown_stops_listening),
	CASE(shutdown_for_writing_changes_nothing),
	CASE(listens_again_after_shutdown),
	CASE(listener_moves_no_data),
	CASE(kernel_and_accelerated_clients_mix),
	CASE(kernel_client_wakes_every_kind_of_wait),
	CASE(serves_many_short_connections),
};

GROUP(accept, cases);
