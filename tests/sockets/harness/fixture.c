#include "../suite.h"
#include "raw.h"

#include <sched.h>

/* Makes a call on a peer's socket: through libc on loopback, and otherwise past the shim. */
#define PEER(name, fd, address, length)                            \
	(placement.peer_namespace ? RAW(name, fd, address, length) \
				  : name(fd, (struct sockaddr *)(address), length))

#define NOT_CARRIED "descriptor %d is a kernel connection, not an accelerated one"

struct placement placement;

struct sockaddr_in local_endpoint(in_port_t port)
{
	return (struct sockaddr_in){
		.sin_family = AF_INET,
		.sin_port = port,
		.sin_addr = placement.local_address,
	};
}

static struct sockaddr_in ask_name(int fd, typeof(getsockname) *ask)
{
	struct sockaddr_in name = { 0 };
	socklen_t length = sizeof(name);

	assert_returns(ask(fd, (struct sockaddr *)&name, &length), 0);
	assert_int_equal(length, sizeof(name));
	return name;
}

struct sockaddr_in own_name(int fd)
{
	return ask_name(fd, getsockname);
}

struct sockaddr_in peer_name(int fd)
{
	return ask_name(fd, getpeername);
}

void assert_same_endpoint(struct sockaddr_in actual, struct sockaddr_in expected)
{
	assert_int_equal(actual.sin_family, AF_INET);
	assert_int_equal(ntohl(actual.sin_addr.s_addr), ntohl(expected.sin_addr.s_addr));
	assert_int_equal(ntohs(actual.sin_port), ntohs(expected.sin_port));
}

int connect_to(int fd, struct sockaddr_in address)
{
	return connect(fd, (struct sockaddr *)&address, sizeof(address));
}

int bind_to(int fd, struct sockaddr_in address)
{
	return bind(fd, (struct sockaddr *)&address, sizeof(address));
}

static bool is_taken_over(int fd)
{
	/* acceld attaches an eBPF filter to such a socket, and the kernel refuses to show those. */
	return raw_call(SYS_getsockopt, fd, SOL_SOCKET, SO_GET_FILTER, 0,
			(long)&(socklen_t){ 0 }) &&
	       errno == EACCES;
}

bool kernel_carries(int fd)
{
	struct sockaddr_storage name;
	socklen_t length = sizeof(name);

	/* The placeholder socket of a connection that acceld has opened is never connected. */
	if (RAW(getpeername, fd, &name, &length) == 0)
		return !is_taken_over(fd);
	assert_int_equal(errno, ENOTCONN);
	return false;
}

void assert_carried(int fd)
{
	if (!placement.expect_accel || !kernel_carries(fd))
		return;
	/* If no call has waited for the handshake, a read at an idle moment does the takeover. */
	await(queued_bytes(fd) == 0);
	recv(fd, &(char){ 0 }, 1, MSG_PEEK | MSG_DONTWAIT);
	if (kernel_carries(fd))
		fail_at(HERE, NOT_CARRIED, fd);
}

int tested_socket(int flags)
{
	return must(socket(AF_INET, SOCK_STREAM | flags, 0));
}

struct listener tested_bound(void)
{
	int fd = tested_socket(0);

	must(bind_to(fd, local_endpoint(0)));
	return (struct listener){ fd, own_name(fd) };
}

struct listener tested_listener(int backlog)
{
	struct listener listener = tested_bound();

	assert_returns(listen(listener.fd, backlog), 0);
	return listener;
}

int tested_accept(int listener)
{
	int fd = must(accept(listener, NULL, NULL));

	/* A connection is not taken over once its peer's FIN or reset has come. */
	if (placement.expect_accel && kernel_carries(fd) && !(poll_mask(fd) & POLLRDHUP))
		fail_at(HERE, NOT_CARRIED, fd);
	return fd;
}

int tested_connect(struct sockaddr_in address)
{
	int fd = tested_socket(0);

	assert_returns(connect_to(fd, address), 0);
	assert_carried(fd);
	return fd;
}

int tested_connect_start(struct sockaddr_in address)
{
	int fd = tested_socket(SOCK_NONBLOCK);

	assert_fails(connect_to(fd, address), EINPROGRESS);
	return fd;
}

static int peer_socket_of(int family, int flags)
{
	if (!placement.peer_namespace)
		return must(socket(family, SOCK_STREAM | flags, 0));

	/*
	 * A socket stays in the namespace it was made in, so this thread enters that just to make
	 * it.
	 */
	int home = must(open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC));
	int away = must(open(placement.peer_namespace, O_RDONLY | O_CLOEXEC));

	must(RAW(setns, away, CLONE_NEWNET, 0));
	int fd = must(RAW(socket, family, SOCK_STREAM | flags, 0));

	must(RAW(setns, home, CLONE_NEWNET, 0));
	close(away);
	close(home);
	return fd;
}

static int peer_socket(int flags)
{
	return peer_socket_of(AF_INET, flags);
}

int peer_bound6(struct in6_addr address)
{
	struct sockaddr_in6 name = { .sin6_family = AF_INET6, .sin6_addr = address };
	int fd = peer_socket_of(AF_INET6, 0);

	must(PEER(bind, fd, &name, sizeof(name)));
	return fd;
}

int peer_connect6(struct sockaddr_in6 address)
{
	int fd = peer_socket_of(AF_INET6, 0);

	must(PEER(connect, fd, &address, sizeof(address)));
	return fd;
}

void peer_listen(int fd, int backlog)
{
	must(placement.peer_namespace ? RAW(listen, fd, backlog, 0) : listen(fd, backlog));
}

struct listener peer_bound(void)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr = placement.peer_address };
	int fd = peer_socket(0);

	must(PEER(bind, fd, &address, sizeof(address)));
	return (struct listener){ fd, own_name(fd) };
}

struct listener peer_listener(void)
{
	struct listener listener = peer_bound();

	peer_listen(listener.fd, BACKLOG);
	return listener;
}

struct listener peer_full_listener(void)
{
	struct listener listener = peer_listener();

	/* Linux queues one more than the backlog. Starting at zero would bring in SYN cookies. */
	tested_connect(listener.address);
	kernel_connect(listener.address);
	await(tcp_info_of(listener.fd).tcpi_unacked == 2);
	peer_listen(listener.fd, 0);
	return listener;
}

void peer_make_room(struct listener listener)
{
	peer_accept(listener.fd);
	peer_accept(listener.fd);
	peer_listen(listener.fd, BACKLOG);
}

int peer_accept(int listener)
{
	await_events(listener, POLLIN);
	return must(PEER(accept, listener, NULL, NULL));
}

int peer_connect(struct sockaddr_in address)
{
	int fd = peer_socket(0);

	must(PEER(connect, fd, &address, sizeof(address)));
	return fd;
}

int peer_connect_start(struct sockaddr_in address)
{
	int fd = peer_socket(SOCK_NONBLOCK);

	assert_fails(PEER(connect, fd, &address, sizeof(address)), EINPROGRESS);
	return fd;
}

int peer_queue_on(struct listener listener)
{
	int peer = peer_connect(listener.address);

	await_events(listener.fd, POLLIN);
	return peer;
}

void assert_refuses(struct sockaddr_in address)
{
	int fd = peer_socket(0);

	assert_fails(PEER(connect, fd, &address, sizeof(address)), ECONNREFUSED);
	close(fd);
}

int kernel_connect(struct sockaddr_in address)
{
	int fd = must(RAW(socket, AF_INET, SOCK_STREAM, 0));

	must(RAW(connect, fd, &address, sizeof(address)));
	return fd;
}

struct listener kernel_listener(void)
{
	struct sockaddr_in address = { AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	int fd = must(RAW(socket, AF_INET, SOCK_STREAM, 0));

	must(RAW(bind, fd, &address, sizeof(address)));
	must(RAW(listen, fd, BACKLOG, 0));
	return (struct listener){ fd, own_name(fd) };
}

int kernel_accept(int listener)
{
	return must(RAW(accept, listener, NULL, NULL));
}

struct pair kernel_pair(void)
{
	struct listener listener = kernel_listener();
	struct pair pair = { .peer = kernel_connect(listener.address) };

	pair.fd = kernel_accept(listener.fd);
	must(close(listener.fd));
	return pair;
}

void read_nothing(int fd)
{
	assert_fails(recv(fd, &(char){ 0 }, 1, MSG_DONTWAIT), EAGAIN);
}

struct pair pair_open(void)
{
	struct listener listener;
	struct pair pair;

	if (placement.tested_connects) {
		listener = peer_listener();
		pair.fd = tested_connect(listener.address);
		pair.peer = peer_accept(listener.fd);
	} else {
		listener = tested_listener(BACKLOG);
		pair.peer = peer_queue_on(listener);
		pair.fd = tested_accept(listener.fd);
	}
	assert_returns(close(listener.fd), 0);
	if (!placement.peer_namespace) {
		read_nothing(pair.fd);
		read_nothing(pair.peer);
	}
	return pair;
}

struct pair pair_cloexec(void)
{
	struct pair pair = pair_open();

	set_cloexec(pair.fd);
	set_cloexec(pair.peer);
	return pair;
}

struct pair pair_holding(const char *text)
{
	struct pair pair = pair_open();

	deliver(pair, text);
	return pair;
}

void deliver(struct pair pair, const char *text)
{
	int expected = unread_bytes(pair.fd) + (int)strlen(text);

	send_text(pair.peer, text);
	await(unread_bytes(pair.fd) == expected);
}

void abort_connection(int fd)
{
	set_linger(fd, 0);
	assert_returns(close(fd), 0);
}

void peer_finishes(struct pair pair)
{
	assert_returns(close(pair.peer), 0);
	await_events(pair.fd, POLLRDHUP);
}

void peer_resets(struct pair pair)
{
	abort_connection(pair.peer);
	await_reset(pair.fd);
}

void assert_talks(int fd, int peer)
{
	send_text(fd, "ping");
	expect_text(peer, "ping");
	send_text(peer, "pong");
	expect_text(fd, "pong");
}

void assert_undisturbed(struct pair pair)
{
	assert_talks(pair.fd, pair.peer);
	assert_carried(pair.fd);
}
