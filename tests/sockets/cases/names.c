/* getsockname() and getpeername(), on IPv4 and dual-stack sockets. */
#include "../suite.h"

#include <sys/stat.h>

static struct sockaddr_in6 mapped(struct sockaddr_in address)
{
	struct sockaddr_in6 result = { .sin6_family = AF_INET6, .sin6_port = address.sin_port };

	result.sin6_addr.s6_addr16[5] = 0xffff;
	result.sin6_addr.s6_addr32[3] = address.sin_addr.s_addr;
	return result;
}

static void assert_mapped_name(int fd, typeof(getsockname) *ask, struct sockaddr_in address)
{
	struct sockaddr_in6 expected = mapped(address);
	struct sockaddr_storage name;
	socklen_t length = sizeof(name);

	memset(&name, 0x55, sizeof(name));
	assert_returns(ask(fd, (struct sockaddr *)&name, &length), 0);
	assert_int_equal(length, sizeof(expected));
	assert_memory_equal(&name, &expected, sizeof(expected));
}

static int ipv6_socket(bool only)
{
	int fd = must(socket(AF_INET6, SOCK_STREAM, 0));

	set_int_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, only);
	return fd;
}

/* Its `address` is the IPv4 one that a peer would try. */
static struct listener ipv6_listener(struct in6_addr address, bool only)
{
	struct sockaddr_in6 name = { .sin6_family = AF_INET6, .sin6_addr = address };
	socklen_t length = sizeof(name);
	int fd = ipv6_socket(only);

	must(bind(fd, (struct sockaddr *)&name, length));
	must(listen(fd, BACKLOG));
	must(getsockname(fd, (struct sockaddr *)&name, &length));
	return (struct listener){ fd, local_endpoint(name.sin6_port) };
}

static void assert_no_peer(int fd)
{
	struct sockaddr_storage name;
	socklen_t length = sizeof(name);

	assert_fails(getpeername(fd, (struct sockaddr *)&name, &length), ENOTCONN);
}

static void both_ends_agree(void)
{
	struct pair pair = pair_open();

	assert_same_endpoint(own_name(pair.fd), peer_name(pair.peer));
	assert_same_endpoint(peer_name(pair.fd), own_name(pair.peer));
	assert_int_equal(own_name(pair.fd).sin_addr.s_addr, placement.local_address.s_addr);
}

static void wildcard_listener_gives_a_specific_name(void)
{
	int fd = tested_socket(0);

	must(bind_to(fd, (struct sockaddr_in){ .sin_family = AF_INET }));
	must(listen(fd, BACKLOG));
	struct sockaddr_in target = local_endpoint(own_name(fd).sin_port);

	peer_connect(target);
	assert_same_endpoint(own_name(tested_accept(fd)), target);
	assert_int_equal(own_name(fd).sin_addr.s_addr, INADDR_ANY);
}

static void short_buffer_is_not_overrun(void)
{
	typeof(getsockname) *const calls[] = { getsockname, getpeername };
	struct pair pair = pair_open();
	const struct sockaddr_in whole[] = { peer_name(pair.peer), own_name(pair.peer) };

	for (size_t i = 0; i < COUNT(calls); i++) {
		for (socklen_t room = 0; room <= sizeof(whole[i]); room++) {
			char name[sizeof(whole[i]) + 1];
			socklen_t length = room;

			memset(name, 'x', sizeof(name));
			assert_returns(calls[i](pair.fd, (struct sockaddr *)name, &length), 0);
			assert_int_equal(length, sizeof(whole[i]));
			assert_memory_equal(name, &whole[i], room);
			assert_int_equal(name[room], 'x');
		}
	}
}

static void negative_length_gives_einval(void)
{
	struct pair pair = pair_open();
	struct sockaddr_storage name;
	socklen_t length = (socklen_t)-1;

	assert_fails(getsockname(pair.fd, (struct sockaddr *)&name, &length), EINVAL);
	assert_fails(getpeername(pair.fd, (struct sockaddr *)&name, &length), EINVAL);
}

static void no_peer_without_a_connection(void)
{
	assert_no_peer(tested_socket(0));
	assert_no_peer(tested_listener(BACKLOG).fd);
}

static void pending_connect_has_only_its_own_name(void)
{
	int fd = tested_connect_start(peer_full_listener().address);

	assert_no_peer(fd);
	assert_int_equal(own_name(fd).sin_addr.s_addr, placement.local_address.s_addr);
	assert_int_not_equal(own_name(fd).sin_port, 0);
}

static void peer_name_outlasts_a_fin(void)
{
	struct pair pair = pair_open();
	struct sockaddr_in before = peer_name(pair.fd);

	peer_finishes(pair);
	assert_same_endpoint(peer_name(pair.fd), before);
}

static void reset_takes_only_the_peer_name(void)
{
	struct pair pair = pair_open();
	struct sockaddr_in before = own_name(pair.fd);

	peer_resets(pair);
	assert_no_peer(pair.fd);
	assert_same_endpoint(own_name(pair.fd), before);
}

static void connection_describes_itself(void)
{
	struct pair pair = pair_open();
	struct stat status;

	assert_returns(int_option(pair.fd, SOL_SOCKET, SO_DOMAIN), AF_INET);
	assert_returns(int_option(pair.fd, SOL_SOCKET, SO_TYPE), SOCK_STREAM);
	assert_returns(int_option(pair.fd, SOL_SOCKET, SO_PROTOCOL), IPPROTO_TCP);
	assert_returns(int_option(pair.fd, SOL_SOCKET, SO_ACCEPTCONN), 0);
	assert_returns(fstat(pair.fd, &status), 0);
	assert_true(S_ISSOCK(status.st_mode));
}

static void dual_stack_listener_maps_an_ipv4_peer(void)
{
	struct listener listener = ipv6_listener(in6addr_any, false);
	int peer = peer_connect(listener.address);
	struct sockaddr_in6 expected = mapped(own_name(peer));
	struct sockaddr_storage from;
	socklen_t length = sizeof(from);
	int fd = must(accept(listener.fd, (struct sockaddr *)&from, &length));

	assert_carried(fd);
	assert_int_equal(length, sizeof(expected));
	assert_memory_equal(&from, &expected, sizeof(expected));
	assert_mapped_name(fd, getsockname, listener.address);
	assert_mapped_name(fd, getpeername, own_name(peer));
	assert_returns(int_option(fd, SOL_SOCKET, SO_DOMAIN), AF_INET6);
	assert_talks(fd, peer);
}

static void listener_on_a_mapped_address(void)
{
	struct listener listener = ipv6_listener(mapped(local_endpoint(0)).sin6_addr, false);
	int peer = peer_connect(listener.address);

	assert_talks(tested_accept(listener.fd), peer);
}

static void ipv6_only_listener_refuses_ipv4(void)
{
	assert_refuses(ipv6_listener(in6addr_any, true).address);
}

static void dual_stack_socket_connects_to_ipv4(void)
{
	struct listener listener = peer_listener();
	struct sockaddr_in6 target = mapped(listener.address);
	int fd = ipv6_socket(false);

	assert_returns(connect(fd, (struct sockaddr *)&target, sizeof(target)), 0);
	assert_carried(fd);
	int peer = peer_accept(listener.fd);

	assert_mapped_name(fd, getsockname, peer_name(peer));
	assert_mapped_name(fd, getpeername, listener.address);
	assert_talks(fd, peer);
}

static void ipv6_only_socket_cannot_reach_ipv4(void)
{
	struct sockaddr_in6 target = mapped(peer_listener().address);

	assert_fails(connect(ipv6_socket(true), (struct sockaddr *)&target, sizeof(target)),
		     ENETUNREACH);
}

static const struct suite_case cases[] = {
	CASE(both_ends_agree),
	CASE(wildcard_listener_gives_a_specific_name),
	CASE(short_buffer_is_not_overrun),
	CASE(negative_length_gives_einval),
	CASE(no_peer_without_a_connection),
	CASE(pending_connect_has_only_its_own_name),
	CASE(peer_name_outlasts_a_fin),
	CASE(reset_takes_only_the_peer_name),
	CASE(connection_describes_itself),
	CASE(dual_stack_listener_maps_an_ipv4_peer),
	CASE(listener_on_a_mapped_address),
	CASE(ipv6_only_listener_refuses_ipv4),
	CASE(dual_stack_socket_connects_to_ipv4),
	CASE(ipv6_only_socket_cannot_reach_ipv4),
};

GROUP(names, cases);
