/* The socket options that accel honours. Changing any other sends the socket to the kernel. */
#ifndef ACCEL_SHIM_OPTIONS_H
#define ACCEL_SHIM_OPTIONS_H

#include <sys/socket.h>

#include "common/abi/control.h"

enum option_trait {
	/*
	 * The option is on or off, and Linux never refuses it. So it need not be set on the
	 * placeholder socket until someone reads it there.
	 */
	SWITCH = 1 << 0,
	/* The daemons act on the option: it is part of struct tcp_settings. */
	SETTING = 1 << 1,
	/* The kernel stores twice what it is given. */
	DOUBLED = 1 << 2,
	/* Accepted sockets do not inherit it. */
	NOT_INHERITED = 1 << 3,
};

/*
 * The options whose value is an int, as X(id, level, name, traits). TCP_NODELAY and TCP_QUICKACK
 * change little: accel has no Nagle's algorithm, and acknowledges within a millisecond.
 */
#define INT_OPTIONS(X)                                                          \
	X(CORK, IPPROTO_TCP, TCP_CORK, SWITCH)                                  \
	X(SNDBUF, SOL_SOCKET, SO_SNDBUF, DOUBLED)                               \
	X(RCVLOWAT, SOL_SOCKET, SO_RCVLOWAT, SETTING)                           \
	X(NOTSENT_LOWAT, IPPROTO_TCP, TCP_NOTSENT_LOWAT, 0)                     \
	X(NODELAY, IPPROTO_TCP, TCP_NODELAY, SWITCH)                            \
	X(QUICKACK, IPPROTO_TCP, TCP_QUICKACK, SWITCH | NOT_INHERITED)          \
	X(KEEPALIVE, SOL_SOCKET, SO_KEEPALIVE, SWITCH | SETTING)                \
	X(KEEPIDLE, IPPROTO_TCP, TCP_KEEPIDLE, SETTING)                         \
	X(KEEPINTVL, IPPROTO_TCP, TCP_KEEPINTVL, SETTING)                       \
	X(KEEPCNT, IPPROTO_TCP, TCP_KEEPCNT, SETTING)                           \
	X(USER_TIMEOUT, IPPROTO_TCP, TCP_USER_TIMEOUT, SETTING)                 \
	X(SYNCNT, IPPROTO_TCP, TCP_SYNCNT, SETTING)                             \
	X(MAXSEG, IPPROTO_TCP, TCP_MAXSEG, SETTING)                             \
	X(DEFER_ACCEPT, IPPROTO_TCP, TCP_DEFER_ACCEPT, SETTING | NOT_INHERITED) \
	X(RCVBUF, SOL_SOCKET, SO_RCVBUF, DOUBLED | SETTING)                     \
	X(REUSEADDR, SOL_SOCKET, SO_REUSEADDR, 0)                               \
	X(REUSEPORT, SOL_SOCKET, SO_REUSEPORT, 0)                               \
	X(OOBINLINE, SOL_SOCKET, SO_OOBINLINE, SWITCH)                          \
	X(TTL, IPPROTO_IP, IP_TTL, SETTING)                                     \
	X(TOS, IPPROTO_IP, IP_TOS, SETTING)                                     \
	X(FREEBIND, IPPROTO_IP, IP_FREEBIND, 0)                                 \
	X(NO_PORT, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, NOT_INHERITED)          \
	X(V6ONLY, IPPROTO_IPV6, IPV6_V6ONLY, 0)                                 \
	X(TCLASS, IPPROTO_IPV6, IPV6_TCLASS, SETTING)

enum option_id {
#define X(id, level, name, traits) OPT_##id,
	INT_OPTIONS(X)
#undef X
	INT_OPTION_COUNT,
	OPT_LINGER = INT_OPTION_COUNT,
	OPT_RCVTIMEO,
	OPT_SNDTIMEO,
	OPT_CONGESTION, /* only if the value names one of accel's algorithms */
	OPT_TLS,	/* TCP_ULP "tls", which changes nothing until it is given keys */
	OPTION_COUNT
};

/*
 * A socket's options. One that is not set is zero. The time-outs and the first of INT_OPTIONS are
 * read by every call, so they come first, to share cache lines with the socket's lock.
 */
struct options {
	/* In microseconds, or 0 for none. */
	uint64_t receive_timeout, send_timeout;
	int values[INT_OPTION_COUNT];
	enum congestion congestion;
	/* A bit for each enum option_id that the program has set. */
	uint32_t set;
	uint32_t pending; /* of those, the ones not yet set on the placeholder socket */
	struct linger linger;
};

_Static_assert(OPTION_COUNT <= 32, "`set` has a bit for each");

static inline bool option_is_set(const struct options *options, enum option_id id)
{
	return options->set & 1u << id;
}

/* One call of setsockopt(). */
struct option_call {
	int fd, level, name;
	const void *value;
	socklen_t length;
};

/* Returns the option's id, or OPTION_COUNT if accel does not honour the option or this value. */
enum option_id option_find(int level, int name, const void *value, socklen_t length);
uint32_t option_traits(enum option_id id);

/*
 * Sets an option in @options and on the kernel's socket @fd. With @may_defer, a SWITCH skips the
 * system call and becomes pending, as does TLS if @fd is not connected.
 */
int option_set(struct options *options, int fd, enum option_id id, int name, const void *value,
	       socklen_t length, bool may_defer);
/*
 * Returns what setting OPT_TLS would on a connection, without setting it. OpenSSL sets it on every
 * socket, and a socket that has it can no longer be disconnected. So it waits for the first key.
 */
int option_try_tls(void);
/*
 * Sets the pending options on the kernel's socket @fd. TLS stays pending unless @fd is @connected.
 */
void options_flush(struct options *options, int fd, bool connected);
/* Gives the kernel's socket @to the values that @from has of these options. */
void options_copy(int from, int to);
/* Binding to one IPv6 address turns IPV6_V6ONLY on. Records that, for accepted sockets. */
void options_note_v6only(struct options *options, int fd);
/* Gives an accepted socket its listener's options, all of them pending. */
void options_inherit(struct options *options, const struct options *listeners);
struct tcp_settings options_settings(const struct options *options);

#endif
