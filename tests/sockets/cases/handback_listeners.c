/* A listener that another program may hold gives every new client to the kernel's queue. */
#include "../harness/raw.h"
#include "../suite.h"

static struct listener open_listener(void)
{
	struct listener listener = tested_listener(BACKLOG);

	peer_queue_on(listener);
	tested_accept(listener.fd);
	return listener;
}

static void raw_accept_gets_new_clients(escape_route *route)
{
	struct listener listener = open_listener();

	route(listener.fd);
	int peer = peer_queue_on(listener);

	assert_talks(must(RAW(accept, listener.fd, NULL, NULL)), peer);
}
ON_EVERY_ROUTE(raw_accept_gets_new_clients)

static void queued_client_is_still_accepted(escape_route *route)
{
	struct listener listener = open_listener();
	int peer = peer_queue_on(listener);

	send_text(peer, "early");
	route(listener.fd);
	await_events(listener.fd, POLLIN);
	int fd = must(call_accept(listener.fd));

	expect_text(fd, "early");
	assert_talks(fd, peer);
}
ON_EVERY_ROUTE(queued_client_is_still_accepted)

static void waits_go_on(void)
{
	struct listener listener = open_listener();
	struct task *waiter = task_block(call_epoll_wait, watch_one(listener.fd, EPOLLIN));
	struct task *poller = task_block(call_poll_in, listener.fd);

	by_passing(listener.fd);
	peer_connect(listener.address);
	assert_returns(task_finish(waiter), listener.fd);
	assert_returns(task_finish(poller), POLLIN);
}

static void blocked_accept_goes_on(void)
{
	struct listener listener = open_listener();
	struct task *acceptor = task_block(call_accept, listener.fd);

	by_passing(listener.fd);
	assert_still_blocked(acceptor);
	int peer = peer_connect(listener.address);

	assert_talks(must(task_finish(acceptor)), peer);
}

static void accepted_connections_stay(void)
{
	struct listener listener = tested_listener(BACKLOG);
	struct pair pair = { .peer = peer_queue_on(listener) };

	pair.fd = tested_accept(listener.fd);
	by_passing(listener.fd);
	assert_undisturbed(pair);
}

static void greet_one_client(int channel)
{
	send_text(must(call_accept(receive_descriptor(channel))), "hello");
}

static void passed_listener_outlives_the_senders_copy(void)
{
	int channel[2];

	must(socketpair(AF_UNIX, SOCK_STREAM, 0, channel));
	pid_t child = child_start(greet_one_client, channel[1]);
	struct listener listener = open_listener();

	pass_descriptor(channel[0], listener.fd);
	must(close(listener.fd));
	expect_text(peer_connect(listener.address), "hello");
	child_finish(child);
	assert_refuses(listener.address);
}

static void unmodelled_option_reaches_accepted_sockets(void)
{
	struct listener listener = open_listener();

	set_int_option(listener.fd, IPPROTO_TCP, TCP_THIN_LINEAR_TIMEOUTS, 1);
	peer_queue_on(listener);
	int fd = must(call_accept(listener.fd));

	assert_handed_back(fd);
	assert_returns(int_option(fd, IPPROTO_TCP, TCP_THIN_LINEAR_TIMEOUTS), 1);
}

/* clang-format off */
static const struct suite_case cases[] = {
	ROUTE_CASES(raw_accept_gets_new_clients)
	ROUTE_CASES(queued_client_is_still_accepted)
	CASE(waits_go_on),
	CASE(blocked_accept_goes_on),
	CASE(accepted_connections_stay),
	CASE(passed_listener_outlives_the_senders_copy),
	CASE(unmodelled_option_reaches_accepted_sockets),
};
/* clang-format on */

GROUP(handback_listeners, cases);
