/* Connections over ::1. They stay inside this host in every placement. */
#include "../suite.h"

static struct sockaddr_in6 name_of(int fd, typeof(getsockname) *ask)
{
	struct sockaddr_in6 name;
	socklen_t length = sizeof(name);

	must(ask(fd, (struct sockaddr *)&name, &length));
	assert_int_equal(length, sizeof(name));
	return name;
}

static int bound_to(struct in6_addr address)
{
	struct sockaddr_in6 name = { .sin6_family = AF_INET6, .sin6_addr = address };
	int fd = must(socket(AF_INET6, SOCK_STREAM, 0));

	must(bind(fd, (struct sockaddr *)&name, sizeof(name)));
	return fd;
}

static int connect_to_port_of(int fd, int server)
{
	struct sockaddr_in6 name = name_of(server, getsockname);

	name.sin6_addr = in6addr_loopback;
	return connect(fd, (struct sockaddr *)&name, sizeof(name));
}

static struct pair pair_through(struct in6_addr address)
{
	struct pair pair = { .peer = must(socket(AF_INET6, SOCK_STREAM, 0)) };
	int listener = bound_to(address);

	must(listen(listener, BACKLOG));
	must(connect_to_port_of(pair.peer, listener));
	pair.fd = tested_accept(listener);
	assert_carried(pair.peer);
	return pair;
}

static void assert_names_agree(int fd, int peer)
{
	struct sockaddr_in6 own = name_of(fd, getsockname);
	struct sockaddr_in6 seen = name_of(peer, getpeername);

	assert_memory_equal(&own, &seen, sizeof(own));
	assert_true(IN6_IS_ADDR_LOOPBACK(&own.sin6_addr));
}

static void both_ends_agree(void)
{
	struct pair pair = pair_through(in6addr_loopback);

	assert_names_agree(pair.fd, pair.peer);
	assert_names_agree(pair.peer, pair.fd);
	assert_returns(int_option(pair.fd, SOL_SOCKET, SO_DOMAIN), AF_INET6);
	assert_undisturbed(pair);
}

static void wildcard_listener_serves(void)
{
	struct pair pair = pair_through(in6addr_any);

	assert_names_agree(pair.fd, pair.peer);
	assert_undisturbed(pair);
}

static void large_stream_is_exact(void)
{
	struct pair pair = pair_through(in6addr_loopback);
	struct task *reader = task_start(call_drain, pair.peer);

	stream_send(pair.fd, 0, 4 * MIB);
	must(close(pair.fd));
	assert_returns(task_finish(reader), 4 * MIB);
}

static void ipv4_listener_is_not_reached(void)
{
	int listener = tested_socket(0);
	struct sockaddr_in6 name = { .sin6_family = AF_INET6, .sin6_addr = in6addr_loopback };

	must(listen(listener, BACKLOG));
	name.sin6_port = own_name(listener).sin_port;
	assert_fails(connect(bound_to(in6addr_any), (struct sockaddr *)&name, sizeof(name)),
		     ECONNREFUSED);
}

static void closed_port_refuses(void)
{
	assert_fails(connect_to_port_of(bound_to(in6addr_any), bound_to(in6addr_loopback)),
		     ECONNREFUSED);
}

static void options_describe_the_connection(void)
{
	struct pair pair = pair_through(in6addr_loopback);
	struct ip6_mtuinfo path;

	must(getsockopt(pair.fd, IPPROTO_IPV6, IPV6_PATHMTU, &path, &(socklen_t){ sizeof(path) }));
	assert_int_equal(path.ip6m_mtu, tcp_info_of(pair.fd).tcpi_pmtu);
	assert_int_equal(path.ip6m_mtu, int_option(pair.fd, IPPROTO_IPV6, IPV6_MTU));
	/* Its listener was bound to one IPv6 address. */
	assert_returns(int_option(pair.fd, IPPROTO_IPV6, IPV6_V6ONLY), 1);
	assert_returns(
		setsockopt(pair.fd, IPPROTO_IPV6, IPV6_ADDRFORM, &(int){ AF_INET }, sizeof(int)),
		-1);
	/* Newer kernels no longer have that option. */
	assert_true(errno == EADDRNOTAVAIL || errno == ENOPROTOOPT);
	assert_undisturbed(pair);
}

static const struct suite_case cases[] = {
	CASE(options_describe_the_connection), CASE(both_ends_agree),
	CASE(wildcard_listener_serves),	       CASE(large_stream_is_exact),
	CASE(ipv4_listener_is_not_reached),    CASE(closed_port_refuses),
};

GROUP(ipv6, cases);
