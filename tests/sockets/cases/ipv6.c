/* Connections over IPv6. */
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

static struct sockaddr_in6 port_of(int server, struct in6_addr address)
{
	struct sockaddr_in6 name = name_of(server, getsockname);

	name.sin6_addr = address;
	return name;
}

static int connect_to_peer(int fd, int server)
{
	struct sockaddr_in6 name = port_of(server, placement.peer_ipv6);

	return connect(fd, (struct sockaddr *)&name, sizeof(name));
}

/* The tested end accepts, from a listener on this address. */
static struct pair pair_through(struct in6_addr address)
{
	int listener = bound_to(address);

	must(listen(listener, BACKLOG));
	int peer = peer_connect6(port_of(listener, placement.local_ipv6));

	return (struct pair){ tested_accept(listener), peer };
}

static struct pair pair_in_role(void)
{
	if (!placement.tested_connects)
		return pair_through(placement.local_ipv6);
	int fd = must(socket(AF_INET6, SOCK_STREAM, 0));
	int listener = peer_bound6(placement.peer_ipv6);

	peer_listen(listener, BACKLOG);
	must(connect_to_peer(fd, listener));
	assert_carried(fd);
	return (struct pair){ fd, peer_accept(listener) };
}

static void assert_names_agree(int fd, int peer, struct in6_addr address)
{
	struct sockaddr_in6 own = name_of(fd, getsockname);
	struct sockaddr_in6 seen = name_of(peer, getpeername);

	assert_memory_equal(&own, &seen, sizeof(own));
	assert_memory_equal(&own.sin6_addr, &address, sizeof(address));
}

static void both_ends_agree(void)
{
	struct pair pair = pair_in_role();

	assert_names_agree(pair.fd, pair.peer, placement.local_ipv6);
	assert_names_agree(pair.peer, pair.fd, placement.peer_ipv6);
	assert_returns(int_option(pair.fd, SOL_SOCKET, SO_DOMAIN), AF_INET6);
	assert_undisturbed(pair);
}

static void wildcard_listener_serves(void)
{
	struct pair pair = pair_through(in6addr_any);

	assert_names_agree(pair.fd, pair.peer, placement.local_ipv6);
	assert_undisturbed(pair);
}

static void large_stream_is_exact(void)
{
	struct pair pair = pair_in_role();
	struct task *reader = task_start(call_drain, pair.peer);

	stream_send(pair.fd, 0, 4 * MIB);
	must(close(pair.fd));
	assert_returns(task_finish(reader), 4 * MIB);
}

static void ipv4_listener_is_not_reached(void)
{
	int listener = tested_socket(0);
	struct sockaddr_in6 name = { .sin6_family = AF_INET6, .sin6_addr = placement.local_ipv6 };

	must(listen(listener, BACKLOG));
	name.sin6_port = own_name(listener).sin_port;
	assert_fails(connect(peer_bound6(in6addr_any), (struct sockaddr *)&name, sizeof(name)),
		     ECONNREFUSED);
}

static void closed_port_refuses(void)
{
	assert_fails(connect_to_peer(bound_to(in6addr_any), peer_bound6(placement.peer_ipv6)),
		     ECONNREFUSED);
}

static void options_describe_the_connection(void)
{
	struct pair pair = pair_through(placement.local_ipv6);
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
