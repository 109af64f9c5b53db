/*
 * Sockets in the placement that the command line chose. "Tested" sockets are always made through
 * libc. So are "peer" sockets on loopback; over a network device they are plain Linux sockets of
 * the other namespace. Once a peer is connected, use libc on it as on any descriptor.
 *
 * All sockets are blocking unless a comment says otherwise. Any failure here fails the case.
 */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>

struct placement {
	const char *peer_namespace; /* NULL on loopback */
	struct in_addr local_address;
	struct in_addr peer_address;
	struct in6_addr local_ipv6;
	struct in6_addr peer_ipv6;
	bool tested_connects; /* in pair_open(), the tested end connects and the peer accepts */
	bool expect_accel;    /* the fast path must carry the tested ends */
	bool expect_rings;    /* where a case means bytes to lie in a ring, they must */
};

extern struct placement placement;

struct pair {
	int fd; /* the end under test */
	int peer;
};

struct listener {
	int fd;
	struct sockaddr_in address;
};

enum {
	BACKLOG = 64
};

/*
 * An established, idle connection. Its listener is already closed. On loopback both ends have tried
 * a read, so that with ACCEL_TAKEOVER=eager the first bytes go through the rings.
 */
struct pair pair_open(void);
/* The same, with both ends closed on exec. */
struct pair pair_cloexec(void);
/* The same, with the text from the peer arrived and unread. */
struct pair pair_holding(const char *text);
/* Has the peer send the text, and waits until all of it can be read. */
void deliver(struct pair pair, const char *text);
/* Closes the peer, and waits for its FIN. */
void peer_finishes(struct pair pair);
/* Closes the peer with a zero linger time, and waits for its reset. */
void peer_resets(struct pair pair);
/* Reads without waiting, and finds nothing. On a direct connection that takes a lease. */
void read_nothing(int fd);
/* A few bytes cross in each direction. */
void assert_talks(int fd, int peer);
/* As assert_talks(), and then assert_carried() for the tested end. */
void assert_undisturbed(struct pair pair);
/* Closes with a zero linger time. */
void abort_connection(int fd);

/* `flags` are those of socket(), such as SOCK_NONBLOCK. */
int tested_socket(int flags);
/* A tested socket bound to a free port of the local address, and not yet listening. */
struct listener tested_bound(void);
struct listener tested_listener(int backlog);
/* These two check, as assert_carried() does, that the fast path has the connection. */
int tested_accept(int listener);
int tested_connect(struct sockaddr_in address);
/* A non-blocking socket whose connect() has just given EINPROGRESS. */
int tested_connect_start(struct sockaddr_in address);

/* A peer's socket that is bound to a free port of this IPv6 address. */
int peer_bound6(struct in6_addr address);
int peer_connect6(struct sockaddr_in6 address);
void peer_listen(int fd, int backlog);
/* A port of the peer that refuses connections, and that nobody else can take. */
struct listener peer_bound(void);
struct listener peer_listener(void);
/* A listener that ignores SYNs, because its queue is full, until peer_make_room(). */
struct listener peer_full_listener(void);
void peer_make_room(struct listener listener);
int peer_accept(int listener);
int peer_connect(struct sockaddr_in address);
/* A non-blocking peer whose connect() has just given EINPROGRESS. */
int peer_connect_start(struct sockaddr_in address);
/* Connects a peer, and waits until the tested listener is readable. */
int peer_queue_on(struct listener listener);
/* A peer's connection to this address is refused. */
void assert_refuses(struct sockaddr_in address);

/* Connects as a program on this host that runs without the shim. */
int kernel_connect(struct sockaddr_in address);
/* A listener on 127.0.0.1 that the shim knows nothing of. */
struct listener kernel_listener(void);
/* Accepts past the shim. */
int kernel_accept(int listener);
/* A connection of which the shim knows neither end. Its `fd` is the end that has accepted. */
struct pair kernel_pair(void);

/* Whether the kernel itself holds this established connection, as after a hand-back. */
bool kernel_carries(int fd);
/* With --expect-accel, the fast path has this established connection. Checks nothing otherwise. */
void assert_carried(int fd);

/* The local address with a port in network byte order. */
struct sockaddr_in local_endpoint(in_port_t port);
struct sockaddr_in own_name(int fd);
struct sockaddr_in peer_name(int fd);
void assert_same_endpoint(struct sockaddr_in actual, struct sockaddr_in expected);
/* Plain connect() and bind(), for asserting on their results. */
int connect_to(int fd, struct sockaddr_in address);
int bind_to(int fd, struct sockaddr_in address);
