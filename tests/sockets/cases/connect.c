/* Opening a connection, and what a socket does before it has one. */
#include "../suite.h"

static int connected_without_blocking(struct listener listener)
{
	int fd = tested_connect_start(listener.address);

	await_events(fd, POLLOUT);
	assert_carried(fd);
	return fd;
}

static int refused_without_blocking(struct listener closed)
{
	int fd = tested_connect_start(closed.address);

	await_reset(fd);
	return fd;
}

static void blocking(void)
{
	struct listener listener = peer_listener();
	int fd = tested_connect(listener.address);

	assert_returns(take_error(fd), 0);
	assert_talks(fd, peer_accept(listener.fd));
}

static void nonblocking(void)
{
	struct listener listener = peer_listener();
	int fd = connected_without_blocking(listener);

	assert_returns(take_error(fd), 0);
	assert_mask(fd, WRITABLE);
	assert_talks(fd, peer_accept(listener.fd));
}

static void completes_with_nobody_waiting(void)
{
	struct listener listener = peer_listener();
	int fd = tested_connect_start(listener.address);

	send_text(peer_accept(listener.fd), "greeting");
	expect_text(fd, "greeting");
	assert_carried(fd);
}

static void again_gives_eisconn(void)
{
	struct listener listener = peer_listener();
	int fd = tested_connect(listener.address);

	assert_fails(connect_to(fd, listener.address), EISCONN);
	assert_fails(connect_to(fd, peer_listener().address), EISCONN);
	assert_talks(fd, peer_accept(listener.fd));
}

static void nonblocking_again_succeeds_once(void)
{
	struct listener listener = peer_listener();
	int fd = connected_without_blocking(listener);

	assert_returns(connect_to(fd, listener.address), 0);
	assert_fails(connect_to(fd, listener.address), EISCONN);
}

static void established_end_cannot_connect_bind_or_listen(void)
{
	struct pair pair = pair_open();

	assert_fails(connect_to(pair.fd, peer_listener().address), EISCONN);
	assert_fails(bind_to(pair.fd, local_endpoint(0)), EINVAL);
	assert_fails(listen(pair.fd, 1), EINVAL);
	assert_fails(accept(pair.fd, NULL, NULL), EINVAL);
	assert_talks(pair.fd, pair.peer);
}

static void listener_gives_eisconn(void)
{
	assert_fails(connect_to(tested_listener(BACKLOG).fd, peer_listener().address), EISCONN);
}

static void refused(void)
{
	int fd = tested_socket(0);

	assert_fails(connect_to(fd, peer_bound().address), ECONNREFUSED);
	assert_returns(take_error(fd), 0);
}

static void refused_then_retried(void)
{
	struct listener listener = peer_listener();
	int fd = tested_socket(0);

	assert_fails(connect_to(fd, peer_bound().address), ECONNREFUSED);
	assert_returns(connect_to(fd, listener.address), 0);
	assert_carried(fd);
	assert_talks(fd, peer_accept(listener.fd));
}

static void refusal_shows_once_in_so_error(void)
{
	int fd = refused_without_blocking(peer_bound());

	assert_returns(take_error(fd), ECONNREFUSED);
	assert_returns(take_error(fd), 0);
}

static void refusal_shows_in_next_connect(void)
{
	struct listener closed = peer_bound();
	int fd = refused_without_blocking(closed);

	assert_fails(connect_to(fd, closed.address), ECONNREFUSED);
	assert_returns(take_error(fd), 0);
}

static void collected_refusal_leaves_econnaborted(void)
{
	struct listener closed = peer_bound();
	int fd = refused_without_blocking(closed);

	assert_returns(take_error(fd), ECONNREFUSED);
	assert_fails(connect_to(fd, closed.address), ECONNABORTED);
}

static void refusal_shows_in_recv(void)
{
	int fd = refused_without_blocking(peer_bound());

	assert_fails(call_recv(fd), ECONNREFUSED);
	assert_returns(call_recv(fd), 0);
}

static void refusal_shows_in_send(void)
{
	int fd = refused_without_blocking(peer_bound());

	assert_fails(send(fd, "x", 1, MSG_NOSIGNAL), ECONNREFUSED);
	assert_fails(send(fd, "x", 1, MSG_NOSIGNAL), EPIPE);
}

static void pending_gives_ealready(void)
{
	struct listener full = peer_full_listener();
	int fd = tested_connect_start(full.address);

	assert_fails(connect_to(fd, full.address), EALREADY);
	assert_returns(take_error(fd), 0);
}

static void pending_gives_eagain_for_data(void)
{
	int fd = tested_connect_start(peer_full_listener().address);

	assert_fails(send(fd, "x", 1, MSG_NOSIGNAL), EAGAIN);
	assert_fails(call_recv(fd), EAGAIN);
	assert_returns(unread_bytes(fd), 0);
}

static void blocking_send_waits_for_a_repeated_syn(void)
{
	struct listener full = peer_full_listener();
	int fd = tested_connect_start(full.address);

	assert_quiet(fd, POLLOUT);
	peer_make_room(full);
	set_nonblocking(fd, false);
	send_text(fd, "late");
	assert_carried(fd);
	expect_text(peer_accept(full.fd), "late");
}

static void pending_can_be_closed(void)
{
	struct listener full = peer_full_listener();

	assert_returns(close(tested_connect_start(full.address)), 0);
	struct pair pair = pair_open();

	assert_talks(pair.fd, pair.peer);
}

static void keeps_a_bound_source(void)
{
	struct listener listener = peer_listener();
	struct listener source = tested_bound();

	assert_returns(connect_to(source.fd, listener.address), 0);
	assert_carried(source.fd);
	assert_same_endpoint(own_name(source.fd), source.address);
	assert_same_endpoint(peer_name(peer_accept(listener.fd)), source.address);
}

static void fills_in_a_wildcard_source(void)
{
	struct listener listener = peer_listener();
	int fd = tested_socket(0);

	must(bind_to(fd, (struct sockaddr_in){ .sin_family = AF_INET }));
	in_port_t port = own_name(fd).sin_port;

	assert_returns(connect_to(fd, listener.address), 0);
	assert_carried(fd);
	assert_same_endpoint(own_name(fd), local_endpoint(port));
}

static void source_port_is_reserved(void)
{
	int fd = tested_connect(peer_listener().address);

	assert_fails(bind_to(tested_socket(0), own_name(fd)), EADDRINUSE);
}

static void bad_address_leaves_the_socket_usable(void)
{
	struct listener listener = peer_listener();
	struct sockaddr_in wrong_family = listener.address;
	int fd = tested_socket(0);

	wrong_family.sin_family = AF_UNIX;
	assert_fails(connect_to(fd, wrong_family), EAFNOSUPPORT);
	assert_fails(connect(fd, (struct sockaddr *)&listener.address, 8), EINVAL);
	assert_fails(connect(fd, NULL, sizeof(listener.address)), EFAULT);
	assert_returns(connect_to(fd, listener.address), 0);
	assert_carried(fd);
}

static void takes_an_oversized_address(void)
{
	struct listener listener = peer_listener();
	struct sockaddr_storage address = { 0 };
	int fd = tested_socket(0);

	memcpy(&address, &listener.address, sizeof(listener.address));
	assert_returns(connect(fd, (struct sockaddr *)&address, sizeof(address)), 0);
	assert_carried(fd);
}

static void unconnected_socket_moves_nothing(void)
{
	int fd = tested_socket(0);

	assert_fails(call_recv(fd), ENOTCONN);
	assert_fails(send(fd, "x", 1, MSG_NOSIGNAL), EPIPE);
	assert_fails(shutdown(fd, SHUT_WR), ENOTCONN);
}

static void many_at_once(void)
{
	struct listener listener = peer_listener();
	int fds[BACKLOG / 2];

	for (size_t i = 0; i < COUNT(fds); i++)
		fds[i] = tested_connect_start(listener.address);
	for (size_t i = 0; i < COUNT(fds); i++)
		send_text(peer_accept(listener.fd), "hello");
	for (size_t i = 0; i < COUNT(fds); i++) {
		expect_text(fds[i], "hello");
		assert_carried(fds[i]);
	}
}

static const struct suite_case cases[] = {
	CASE(blocking),
	CASE(nonblocking),
	CASE(completes_with_nobody_waiting),
	CASE(again_gives_eisconn),
	CASE(nonblocking_again_succeeds_once),
	CASE(established_end_cannot_connect_bind_or_listen),
	CASE(listener_gives_eisconn),
	CASE(refused),
	CASE(refused_then_retried),
	CASE(refusal_shows_once_in_so_error),
	CASE(refusal_shows_in_next_connect),
	CASE(collected_refusal_leaves_econnaborted),
	CASE(refusal_shows_in_recv),
	CASE(refusal_shows_in_send),
	CASE(pending_gives_ealready),
	CASE(pending_gives_eagain_for_data),
	CASE(blocking_send_waits_for_a_repeated_syn),
	CASE(pending_can_be_closed),
	CASE(keeps_a_bound_source),
	CASE(fills_in_a_wildcard_source),
	CASE(source_port_is_reserved),
	CASE(bad_address_leaves_the_socket_usable),
	CASE(takes_an_oversized_address),
	CASE(unconnected_socket_moves_nothing),
	CASE(many_at_once),
};

GROUP(connect, cases);
