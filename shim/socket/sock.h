/*
 * A TCP socket. Its descriptor is always a real kernel socket. Once it listens or connects through
 * accel it also has an endpoint, where all state lies that other processes must see.
 *
 * The functions run inside a call (call.h), with a reference on the socket. @fd is the descriptor
 * that the program named. They return a count, a negative errno, USE_KERNEL or RESTART_CALL.
 */
#ifndef ACCEL_SHIM_SOCK_H
#define ACCEL_SHIM_SOCK_H

#include "shim/daemon/shared.h"
#include "shim/socket/options.h"
#include "shim/socket/transfer.h"

/* The shim's part of an endpoint. */
struct sock_state {
	struct shared_lock lock;
	_Atomic uint32_t generation; /* the endpoint's, once this describes its present socket */
	_Atomic bool nonblocking;
	_Atomic bool starved; /* found no chunk and could not leave: waits for its bytes to go */
	bool connecting;      /* connect() has not yet told the outcome */
	bool made_up;	      /* after hand-back: the kernel has been told what acceld missed */
	uint32_t rx_told;     /* rx_consumed at the last kick */
	uint32_t tx_tail;
	uint32_t tx_epoch; /* of the last chain that had bytes */
	uint32_t accepts;
	struct epitem epitem;
	struct options options;
};

_Static_assert(offsetof(struct sock_state, options.values[OPT_NODELAY]) <= 2 * CACHE_LINE,
	       "a request touches two lines");
_Static_assert(offsetof(struct sock_state, lock.word) == 0, "endpoint_is_locked() reads it");
_Static_assert(sizeof(struct sock_state) <= ENDPOINT_PROGRAM_BYTES, "the endpoint has room");

#define NO_REASON REASON_COUNT

struct sock {
	struct file file;
	int family;
	uint32_t id, generation;
	struct endpoint *endpoint;
	/* From a departing acceld (fd_handoff.h), under the process lock. */
	bool replaced;
	struct parked_clients *parked;
	uint64_t cookie; /* of the kernel's socket, once sock_follow() has found that in place */
	/* That socket or the placeholder socket, for calls that outlive their descriptor. */
	struct own_fd kept;

	/* While it is fresh, under the process lock. */
	bool nonblocking, listens_in_kernel, awaits_daemon, names_device;
	enum reason kernel_reason;
	struct registration *registrations;
	struct options options;
};

static inline struct sock *as_sock(struct file *file)
{
	return (struct sock *)file;
}

static inline uint32_t sock_kind(struct sock *sock)
{
	return load_acquire(&sock->file.kind);
}

static inline struct endpoint *endpoint_at(uint32_t id)
{
	return &session.arena->endpoints[id];
}

static inline struct sock_state *endpoint_state(struct endpoint *endpoint)
{
	return (struct sock_state *)endpoint->program;
}

static inline struct sock_state *sock_state(struct sock *sock)
{
	return endpoint_state(sock->endpoint);
}

static inline uint32_t sock_status(struct sock *sock)
{
	return load_acquire(&sock->endpoint->status);
}

/* Whether it is a connection that is open both ways, and stays in accel. */
static inline bool endpoint_is_plain(uint32_t status, uint32_t requests)
{
	return (status & ~STATUS_LOCAL) == STATUS_CONNECTED &&
	       !(requests & (REQUEST_SHUT_READ | REQUEST_SHUT_WRITE));
}

static inline int sock_take_error(struct sock *sock)
{
	_Atomic uint32_t *error = &sock->endpoint->error;

	return load_relaxed(error) ? -(int)atomic_exchange(error, 0) : 0;
}

static inline bool sock_may_block(struct sock *sock, int flags)
{
	return !(flags & MSG_DONTWAIT) && !load_relaxed(&sock_state(sock)->nonblocking);
}

/* sock.c */

/* Makes @fd a fresh socket. Returns NULL if memory is short. */
struct sock *sock_create(int fd, int family, bool nonblocking);
/* Turns a fresh socket into one of @kind, on endpoint @id, which this process holds. */
void sock_open(struct sock *sock, uint32_t id, enum file_kind kind);
/* The open socket on endpoint @id, even if only a call keeps it. */
struct sock *sock_of_endpoint(uint32_t id);
/* Whether accel may have a fresh socket. */
bool sock_may_open(struct sock *sock, int fd);
/* Sends all sockets to the kernel, present and future. */
void sockets_leave_to_kernel(enum reason reason);
int sock_shutdown(struct sock *sock, int fd, int how);

/* recovery.c */

/* acceld is gone. What it has not handed back is reset. */
void sockets_orphan_all(void);
/* Finishes the move of all that it has. */
void sockets_follow_all(void);
void listeners_retire_all(void);
void listeners_show_all(void);
/* Offers acceld a listener that was opened while none ran. */
void listener_promote(int fd);
/* Finds out whether acceld has gone or come back, and unmaps what it has trimmed. */
void sockets_check_session_now(uint64_t now);

/* The same, if it is due. Threads call this as they wait. */
static inline void sockets_check_session(uint64_t now)
{
	if (unlikely(now >= load_relaxed(&session.next_check)))
		sockets_check_session_now(now);
}

/* connect.c, accept.c */
/* For a socket that is fresh and listens in the kernel. */
void listener_begin(struct sock *sock, int fd);
int listener_show(struct sock *sock, int fd, const struct options *options);
int sock_connect(struct sock *sock, int fd, const struct sockaddr *address, socklen_t length);
int sock_listen(struct sock *sock, int fd, int backlog);
int sock_accept(struct sock *sock, int fd, struct sockaddr *address, socklen_t *length, int flags);
/* The kernel has accepted a connection as @fd, or has been asked to connect the fresh @fd. */
void note_kernel_accept(int fd);
void note_kernel_connect(int fd, int error);

/*
 * spares.c. As session_request() for CONTROL_CONNECT. If the endpoint is a spare that it has
 * @claimed, acceld is yet to be told.
 */
int spares_connect(struct sock *sock, int fd, struct control_message *request, bool *claimed);

/* receive.c, send.c */
ssize_t sock_receive(struct sock *sock, int fd, struct transfer *to, int flags);
ssize_t sock_send(struct sock *sock, int fd, struct transfer *from, int flags);
/* Short cuts for a request or a reply. They return 0, having done nothing, for all other cases. */
size_t sock_receive_at_once(struct sock *sock, void *buffer, size_t room, int flags);
size_t sock_send_at_once(struct sock *sock, const void *buffer, size_t length, int flags);
/* Tells the fast path whether to hold back a last, short segment. */
void sock_set_cork(struct sock *sock, bool more);

/* shortage.c */

/* Hands a connection back for lack of a chunk or a mapping. Returns whether it has gone. */
COLD bool sock_give_up(struct sock *sock);
/*
 * fd_escape() for a call that can fail. Returns false, with ENOMEM in errno, if the connection has
 * stayed in accel. The call must then fail too: it would get only the placeholder socket.
 */
bool fd_escape_or_fail(int fd, enum reason reason);
/* Whether the endpoint of a new socket can be mapped, as far as can be known before it is made. */
bool next_endpoint_is_in_reach(void);
/* Returns @id, acceld's reply. If that is an endpoint out of reach, closes it: USE_KERNEL. */
int endpoint_reach_or_drop(int id);
/* Moves the accepted endpoint @id into @fd without mapping it. */
COLD int accept_into_kernel(uint32_t id, int fd, int flags, struct options *options);

/* splice.c */
ssize_t sock_send_file(struct sock *sock, int fd, int file, off_t *offset, size_t count);
ssize_t sock_splice(struct sock *sock, int fd, int pipe, bool sending, size_t count,
		    unsigned flags);
/* These two are for a transfer with `move`, after a hand-back. */
bool file_transfer_lost_its_number(struct transfer *transfer);
/* Moves some bytes to or from the kernel's @socket, which is ready. May give -EAGAIN. */
long file_transfer_in_kernel(struct transfer *transfer, int socket, int flags, bool sending);

/* control.c */
int sock_set_option(struct sock *sock, int fd, int level, int name, const void *value,
		    socklen_t length);
void sock_set_nonblocking(struct sock *sock, bool on);

/* unsupported_options.c */
int sock_set_unsupported_option(struct sock *sock, const struct option_call *call);

/* query.c */
int sock_get_option(struct sock *sock, int fd, int level, int name, void *value, socklen_t *length);
int sock_get_name(struct sock *sock, bool peer, struct sockaddr *address, socklen_t *length);
int put_name(int family, const struct address *host, uint16_t port, struct sockaddr *address,
	     socklen_t *length);
int sock_put_name(struct sock *sock, bool peer, struct sockaddr *address, socklen_t *length);
int sock_count_bytes(struct sock *sock, unsigned long request, int *count);

/* handback.c */

/* The program is about to use the socket where the shim cannot follow. Returns USE_KERNEL. */
int sock_escape(struct sock *sock, int fd, enum reason reason);
/* Gives others time to accept the clients in a retired listener's queue. */
void listener_await_empty_queue(struct sock *sock);
/* Makes each of its descriptors a copy of @socket. */
void sock_replace(struct sock *sock, int socket);
/* Returns the socket that acceld has made for endpoint @id, or -1. It may spend the reserve. */
int collect_replacement(uint32_t id);
/* Gives a socket that acceld has made the program's options. */
void options_restore(struct options *options, int fd);
/* sock_escape() for any descriptor, from outside a call. */
void fd_escape(int fd, enum reason reason);
/*
 * Deals with STATUS_MOVING. Returns true if the connection is the kernel's now, and false if it has
 * stayed.
 */
NOINLINE bool sock_follow(struct sock *sock);

/*
 * After that, whether @fd leads to the connection. While a call waited, another thread may have
 * closed its descriptor and opened something else there.
 */
COLD bool sock_is_behind(struct sock *sock, int fd);
/* The descriptor that leads to the connection: one that was kept, the program's @fd, or -1. */
COLD int sock_kernel_fd(struct sock *sock, int fd);
/* Keeps a copy of @socket until the calls in progress have ended. */
void sock_keep(struct sock *sock, int socket);

/* The endpoint is another socket's now. That takes a process that acceld does not count. */
static inline bool sock_is_dispossessed(struct sock *sock)
{
	return load_relaxed(&sock->endpoint->generation) != sock->generation;
}

static inline bool sock_has_left(struct sock *sock)
{
	return unlikely(sock_status(sock) & STATUS_MOVING) && sock_follow(sock);
}

/* Returns false, without the lock, if the connection has gone to the kernel. */
static inline bool sock_lock(struct sock *sock)
{
	for (;;) {
		shared_lock(&sock_state(sock)->lock, RANK_SOCKET);
		if (likely(!(sock_status(sock) & STATUS_MOVING) && !sock_is_dispossessed(sock)))
			return true;
		shared_unlock(&sock_state(sock)->lock);
		if (sock_is_dispossessed(sock) || sock_follow(sock))
			return false;
	}
}

/* The same if it is free, open both ways, and its peer is not in this program. */
static inline bool sock_lock_if_plain(struct sock *sock)
{
	struct endpoint *endpoint = sock->endpoint;

	if (unlikely(load_relaxed(&endpoint->peer) ||
		     !shared_trylock(&sock_state(sock)->lock, RANK_SOCKET)))
		return false;
	if (likely(endpoint_is_plain(sock_status(sock), load_relaxed(&endpoint->requests)) &&
		   !sock_is_dispossessed(sock)))
		return true;
	shared_unlock(&sock_state(sock)->lock);
	return false;
}

/*
 * acceld sets STATUS_MOVING and then reads the endpoint; we write the endpoint and then read the
 * status. So either it has seen our change, or we see that sock_follow() must make it up.
 */
static inline void sock_unlock(struct sock *sock)
{
	shared_unlock(&sock_state(sock)->lock);
	sock_has_left(sock);
}

#endif
