/*
 * A TCP socket, as this process sees it. Its descriptor is always a real kernel socket.
 *
 * A socket is "fresh" until it listens or connects, and the kernel does all its work. If accel then
 * takes it, it is "open": it gets an endpoint in the arena, which holds all state that other
 * processes must see. An open connection's descriptor is only a placeholder socket, which is not
 * connected or, after a takeover (direct/takeover.c), is mute and deaf.
 * A hand-back moves the connection into a kernel socket, and each process "follows" that
 * move at its next call or wait.
 *
 * These functions run between call_enter() and call_leave() (runtime/call.h), with a reference on
 * the socket. @fd is the descriptor that the program named. Unless a comment says otherwise, they
 * return a count, a negative errno, USE_KERNEL or RESTART_CALL.
 */
#ifndef ACCEL_SHIM_SOCK_H
#define ACCEL_SHIM_SOCK_H

#include "shim/daemon/shared.h"
#include "shim/socket/evidence.h"
#include "shim/socket/options.h"
#include "shim/socket/transfer.h"

/* The shim's part of an endpoint. All processes that hold the socket share it. */
struct sock_state {
	struct shared_lock lock;
	/* Equals the endpoint's generation once sock_open() has filled this struct in. */
	_Atomic uint32_t generation;
	_Atomic bool nonblocking;
	_Atomic bool starved;	  /* see sendq_starve() */
	bool connecting;	  /* connect() has not yet reported the handshake's outcome */
	bool caught_up;		  /* catch_up() in handback.c has run */
	uint32_t rx_at_last_kick; /* rx_consumed when a read last kicked the fast path */
	/* The last chunk of the send chain. */
	uint32_t tx_tail;
	uint32_t tx_epoch; /* tx.epoch of the last send chain that had bytes */
	/* Counts a listener's accepts, so that the kernel's queue is served now and then. */
	uint16_t accepts;
	bool stays_in_kernel; /* once it has been handed back, it is not tracked again */
	/* The socket's first epoll entry. Any others are chained to it. */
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
	bool is_weighed;	   /* `bulk` and `calls` are kept up to date */
	_Atomic bool wants_review; /* the next read or write calls placement_review() */
	struct endpoint *endpoint;
	uint32_t bulk; /* for evidence_add_bulk(). Under the socket's lock. */
	/* These four are for placement.c and for tracking it again, under the process lock. */
	uint8_t calls; /* under that lock too */
	uint8_t brief_stays;
	bool has_chosen_to_leave;
	uint64_t taken_over_at;
	struct tracked *heir;
	/*
	 * A draining acceld has sent this connection's kernel socket, and that is in place
	 * (fd_handoff.h). Under the process lock.
	 */
	bool replaced;
	/*
	 * This process has followed the hand-back. A vfork child sets `cookie` but not this, since
	 * its parent's descriptors may still be the placeholder socket. Under the process lock.
	 */
	bool followed;
	/* A listener's clients that a draining acceld has sent. Under the process lock. */
	struct parked_clients *parked;
	/* SO_COOKIE of the kernel socket once sock_follow() has put that in place, or 0. */
	uint64_t cookie;
	/*
	 * A copy of that kernel socket, or before the hand-back of the placeholder socket. It
	 * serves calls that still wait when another thread closes their descriptor, and is closed
	 * when the last reference goes.
	 */
	struct own_fd kept;

	/* The rest applies while the socket is fresh, and is under the process lock. */
	bool nonblocking;
	bool listens_in_kernel;
	bool is_moving;	    /* it is a listener between two arenas (listener_move.c) */
	bool awaits_daemon; /* it listens in the kernel until the process takes the short cut */
	bool names_device;  /* the program has set SO_BINDTODEVICE or SO_BINDTOIFINDEX */
	enum reason kernel_reason;	    /* why it must not open in accel, or NO_REASON */
	struct registration *registrations; /* its epoll entries (wait/epoll.h) */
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

static inline struct options *sock_options(struct sock *sock)
{
	return sock->endpoint ? &sock_state(sock)->options : &sock->options;
}

static inline uint32_t sock_status(struct sock *sock)
{
	return load_acquire(&sock->endpoint->status);
}

/* Whether the endpoint is a connection that is open both ways and is not being handed back. */
static inline bool endpoint_is_plain(uint32_t status, uint32_t requests)
{
	return status == STATUS_CONNECTED && !(requests & (REQUEST_SHUT_READ | REQUEST_SHUT_WRITE));
}

/* Returns the pending error as a negative errno and clears it, or returns 0. */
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

/*
 * Makes @fd a fresh socket, or with -1 makes one that has no descriptor yet. Returns NULL if memory
 * is short or @fd is beyond the table.
 */
struct sock *sock_create(int fd, int family, bool nonblocking);
/* Opens a fresh socket as a @kind, on endpoint @id, which this process holds. */
void sock_open(struct sock *sock, uint32_t id, enum file_kind kind);
/* Makes an open socket fresh, with no change to its endpoint. No call may be using the socket. */
void sock_forget_endpoint(struct sock *sock);
/*
 * Returns the open socket on endpoint @id or NULL, even if its descriptors are closed and only a
 * call keeps it alive.
 */
struct sock *sock_of_endpoint(uint32_t id);
/*
 * Whether accel may take a fresh socket that is about to listen or connect. Attaches to acceld if
 * need be.
 */
bool sock_may_open(struct sock *sock, int fd);
/* Moves all sockets to the kernel, and leaves future ones there. */
void sockets_leave_to_kernel(enum reason reason);
int sock_shutdown(struct sock *sock, int fd, int how);

/* recovery.c */

/* Resets the connections that a lost acceld has not handed back. */
void sockets_orphan_all(void);
/* Follows every hand-back that acceld has made. The caller holds no lock of the arena. */
void sockets_follow_all(void);
/* Has every listener leave new clients to the kernel. */
void listeners_retire_all(void);
/*
 * Calls listener_show() for each listener from descriptor *@next on, and moves that past those that
 * acceld has answered for. It also has the waits look at all listeners again.
 */
void listeners_show_all(int *next);
/* Offers acceld a listener that was opened before the process could take the short cut. */
void listener_promote(int fd);
/*
 * Finds out whether acceld has gone or come back, and unmaps the memory that acceld has trimmed.
 * The caller holds no lock of the arena.
 */
void sockets_check_session_now(uint64_t now);

/* Calls sockets_check_session_now() if a check is due. Threads call this as they wait. */
static inline void sockets_check_session(uint64_t now)
{
	if (unlikely(now >= load_relaxed(&session.next_check)))
		sockets_check_session_now(now);
}

/* listener_move.c. Both are for a process with one thread. */

/* Makes every listener a fresh socket that listens in the kernel. */
void listeners_make_fresh(void);
/* Opens those in a new arena, and then hangs up the old arena's control connection. */
void listeners_reopen(int former_control);

/* connect.c, accept.c */

/* Offers acceld a fresh socket that already listens in the kernel. */
void listener_begin(struct sock *sock, int fd);
/*
 * Sends the listening @fd to acceld, as proof that the program may have the port. Returns the
 * listener's endpoint, a negative errno or USE_KERNEL.
 */
int listener_show(struct sock *sock, int fd, const struct options *options);
int sock_connect(struct sock *sock, int fd, const struct sockaddr *address, socklen_t length);
int sock_listen(struct sock *sock, int fd, int backlog);
int sock_accept(struct sock *sock, int fd, struct sockaddr *address, socklen_t *length, int flags);
/* Counts a connection that the kernel has accepted as @fd, and drops any stale table entry. */
void note_kernel_accept(int fd);
/*
 * Counts and forgets the fresh @fd, if the kernel's connect() has begun. @error is its errno or 0.
 */
void note_kernel_connect(int fd, int error);

/*
 * spares.c. Does what session_request() does for CONTROL_CONNECT, under the process lock. Sets
 * *@claimed if the endpoint is a spare, which the caller must then post to acceld.
 */
int spares_connect(struct sock *sock, int fd, struct control_message *request, bool *claimed);

/* receive.c, send.c */
ssize_t sock_receive(struct sock *sock, int fd, struct transfer *to, int flags);
ssize_t sock_send(struct sock *sock, int fd, struct transfer *from, int flags);
/*
 * Short cuts for a small request or reply that needs no wait. In every other case they do nothing
 * and return 0, and the caller goes on to sock_receive() or sock_send().
 */
size_t sock_receive_at_once(struct sock *sock, void *buffer, size_t room, int flags);
size_t sock_send_at_once(struct sock *sock, const void *buffer, size_t length, int flags);
/*
 * Tells the fast path to hold back a last, short segment if @more (MSG_MORE) or TCP_CORK is set,
 * and otherwise not to.
 */
void sock_set_cork(struct sock *sock, bool more);

/* placement.c */

/* Notes the takeover of @sock. */
void placement_begin(struct sock *sock, bool is_on_interface, uint8_t brief_stays);
/* Hands the connection back if that is due. The socket is not locked. */
COLD void placement_review(struct sock *sock, int fd);
/* Whether a connection that is handed back for @reason may be taken over again. */
bool reason_may_pass(enum reason reason);
/* Whether a connection whose hand-back this process is following may be. The socket is locked. */
bool placement_may_return(struct sock *sock);
/* Returns how many microseconds it must then stay in the kernel, and updates `brief_stays`. */
uint64_t placement_wait(struct sock *sock, uint64_t now);

/* Counts a read or write of @bytes. The socket is locked. */
static inline void placement_count(struct sock *sock, uint32_t bytes)
{
	if (sock->is_weighed &&
	    unlikely(evidence_add_bulk(&sock->bulk, bytes) ||
		     (++sock->calls % CALLS_PER_COUNT == 0 && evidence_add_calls(clock_now()))))
		store_relaxed(&sock->wants_review, true);
}

/* shortage.c */

/* Hands a connection back for lack of a chunk or a mapping. Returns whether that worked. */
COLD bool sock_hand_back_for_shortage(struct sock *sock);
/*
 * fd_escape() for a call that can fail. Returns false, with ENOMEM in errno, if the connection has
 * stayed in accel. The call must then fail too: it would get only the placeholder socket.
 */
bool fd_escape_or_fail(int fd, enum reason reason);
/* Whether the endpoint of a new socket can be mapped, as far as can be known before it is made. */
bool next_endpoint_is_in_reach(void);
/*
 * Maps endpoint @id, which is acceld's reply to a request, and returns @id. If the endpoint cannot
 * be mapped, closes it and returns USE_KERNEL. An error in @id is returned unchanged.
 */
int endpoint_reach_or_drop(int id);
/* Hands the accepted endpoint @id back into @fd, without mapping it. */
COLD int accept_into_kernel(uint32_t id, int fd, int flags, struct options *options);

/* splice.c */
ssize_t sock_send_file(struct sock *sock, int fd, int file, off_t *offset, size_t count);
ssize_t sock_splice(struct sock *sock, int fd, int pipe, bool sending, size_t count,
		    unsigned flags);
/* Whether another thread has closed the file or pipe of @transfer, which must have `move` set. */
bool file_transfer_fd_was_closed(struct transfer *transfer);
/*
 * After a hand-back, moves some bytes between the file or pipe of @transfer and the kernel's
 * @socket, which is ready. May return -EAGAIN.
 */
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
/* Writes an address and port to the program's buffer, as getsockname() would. */
int put_name(int family, const struct address *host, uint16_t port, struct sockaddr *address,
	     socklen_t *length);
int sock_put_name(struct sock *sock, bool peer, struct sockaddr *address, socklen_t *length);
/* Answers the ioctls FIONREAD, SIOCOUTQ and SIOCOUTQNSD. */
int sock_count_bytes(struct sock *sock, unsigned long request, int *count);

/* handback.c */

/*
 * Moves the socket to the kernel, because the program is about to use it in a way that the shim
 * cannot serve. A connection is handed back, a listener is retired (its new clients go to the
 * kernel), and a fresh socket will never open in accel. Returns USE_KERNEL.
 */
int sock_escape(struct sock *sock, int fd, enum reason reason);
/*
 * Gives other threads and processes time to accept the clients in a retired listener's queue. The
 * caller holds no lock.
 */
void listener_await_empty_queue(struct sock *sock);
/* Makes each descriptor of @sock a copy of the kernel's @socket. */
void sock_replace(struct sock *sock, int socket);
/*
 * Returns the kernel socket that acceld has made for endpoint @id, or -1. It may use up the
 * reserved descriptor number, so session_keep_reserve() must follow.
 */
int collect_replacement(uint32_t id);
/* Gives a socket that acceld has made the program's options. */
void options_restore(struct options *options, int fd);
/* Leaves @fd to the kernel for good if it is a connection, whether tracked or in the fast path. */
void connection_escape(int fd, enum reason reason);
/* As sock_escape(), for any descriptor. It may be called from outside a call. */
void fd_escape(int fd, enum reason reason);
/*
 * Follows a hand-back, for a socket that shows STATUS_MOVING. Returns true if the connection is the
 * kernel's now, and false if it has stayed in accel. The socket is not locked.
 */
NOINLINE bool sock_follow(struct sock *sock);

/*
 * After sock_follow(), whether @fd still refers to the connection. While a call waited, another
 * thread may have closed its descriptor and opened something else under that number.
 */
COLD bool sock_is_at_fd(struct sock *sock, int fd);
/* After sock_follow(), returns a descriptor of the connection: `kept`, the program's @fd, or -1. */
COLD int sock_kernel_fd(struct sock *sock, int fd);
/* Copies @socket to `kept`, unless that is open already. */
void sock_keep(struct sock *sock, int socket);

/*
 * True if acceld has reused this socket's endpoint. That happens only in a process that acceld does
 * not track, such as a child of clone().
 */
static inline bool sock_endpoint_is_reused(struct sock *sock)
{
	return load_relaxed(&sock->endpoint->generation) != sock->generation;
}

/* Follows a hand-back if one has begun. Returns whether the connection is the kernel's now. */
static inline bool sock_has_left(struct sock *sock)
{
	return unlikely(sock_status(sock) & STATUS_MOVING) && sock_follow(sock);
}

/* Locks the socket. Returns false, without the lock, if the connection has left accel. */
static inline bool sock_lock(struct sock *sock)
{
	for (;;) {
		shared_lock(&sock_state(sock)->lock, RANK_SOCKET);
		if (likely(!(sock_status(sock) & STATUS_MOVING) && !sock_endpoint_is_reused(sock)))
			return true;
		shared_unlock(&sock_state(sock)->lock);
		if (sock_endpoint_is_reused(sock) || sock_follow(sock))
			return false;
	}
}

/* Locks the socket if that needs no wait or review, and it is open both ways. Returns whether it
 * has. */
static inline bool sock_lock_if_plain(struct sock *sock)
{
	struct endpoint *endpoint = sock->endpoint;

	if (unlikely(load_relaxed(&sock->wants_review) ||
		     !shared_trylock(&sock_state(sock)->lock, RANK_SOCKET)))
		return false;
	if (likely(endpoint_is_plain(sock_status(sock), load_relaxed(&endpoint->requests)) &&
		   !sock_endpoint_is_reused(sock)))
		return true;
	shared_unlock(&sock_state(sock)->lock);
	return false;
}

/*
 * Unlocks the socket, and follows a hand-back that began meanwhile. acceld sets STATUS_MOVING and
 * then reads the endpoint; we write the endpoint and then read the status. So either acceld has
 * seen our change, or we see the status and sock_follow() repeats the change in the kernel.
 */
static inline void sock_unlock(struct sock *sock)
{
	shared_unlock(&sock_state(sock)->lock);
	sock_has_left(sock);
}

#endif
