/*
 * The protocol on acceld's control socket, a SOCK_SEQPACKET. A client sends a request and, unless
 * noted, reads one reply. Each process of a program has its own connection, whose end tells acceld
 * that the process is gone.
 *
 * A message is a header and a body. The op decides the body's type and length, and acceld closes
 * the connection of a client that sends any other length.
 *
 * A process with an arena can withdraw a request that acceld is too slow to take up. It gives the
 * request a `serial`, which it also stores in its slot of arena.requests. acceld clears that word
 * before it begins, and the process clears it to withdraw (arena_claim_request()). Only one of them
 * can, and if that is the process, acceld only replies -ECANCELED.
 *
 * A socket cannot be closed while it lies in a message. So a request with a serial may carry its
 * socket in an *envelope*: a Unix socket with the TCP socket in its queue, and no peer any more.
 * The process keeps a descriptor of the envelope, and empties it when it withdraws the request.
 */
#ifndef ACCEL_CONTROL_H
#define ACCEL_CONTROL_H

#include <linux/tcp.h>
#include <sys/un.h>

#include "common/abi/endpoint.h"
#include "common/abi/listing.h"
#include "common/abi/reasons.h"
#include "common/base/placement.h"

#define DEFAULT_CONTROL_SOCKET "/run/accel/accel.sock"

/*
 * This and the control socket's path name an abstract socket. The first request there must be
 * CONTROL_REJOIN or CONTROL_ADOPT, or have a ticket (CONTROL_JOIN_DIRECT).
 */
#define REJOIN_PREFIX "accel:"

/* Fills in the address of that abstract socket, and returns the address's length. */
static inline socklen_t rejoin_address(struct sockaddr_un *address, const char *control_path)
{
	const size_t lead = sizeof(REJOIN_PREFIX);
	size_t length = strnlen(control_path, sizeof(address->sun_path) - lead);

	*address = (struct sockaddr_un){ AF_UNIX, "\0" REJOIN_PREFIX };
	memcpy(address->sun_path + lead, control_path, length);
	return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + lead + length);
}

/* Covers all of common/abi/: these messages, and the layout of the memory that is shared. */
#define PROTOCOL_VERSION 5u

/*
 * "With" lists what a request carries, and "Reply" what comes back. Names in backquotes are members
 * of struct control_message. Sockets, files and doorbells travel as descriptors (SCM_RIGHTS).
 */
enum control_op {
	/*
	 * Makes an arena. With an enum attach_condition as `id`, and on the rejoin socket a ticket.
	 * Reply: the process's token as `id`; the arena; the fast path's doorbell.
	 */
	CONTROL_ATTACH = 1,
	/* Prepares for a child. Reply: the child's token as `id`; the child's connection. */
	CONTROL_FORK,
	/* With a listening socket, `open`, and its endpoint's `id` if it has one. Reply: `id`. */
	CONTROL_LISTEN,
	/* With a socket that is not connected, and `open`. Reply: its endpoint's `id`; `spares`. */
	CONTROL_CONNECT,
	/*
	 * Reply: a new doorbell for ready set `id`. A process that has rejoined sends the doorbell
	 * that an earlier acceld made instead, and gets none back.
	 */
	CONTROL_DOORBELL,
	/* Rings the doorbell of ready set `id`, which another process has. No reply. */
	CONTROL_RING,
	/* Tells acceld that there is work in arena.to_slow. No reply. */
	CONTROL_WAKE,
	/* As CONTROL_WAKE, with a reply once the work is done. */
	CONTROL_SYNC,
	/* Reply: `info` for endpoint `id`. */
	CONTROL_INFO,
	/*
	 * Reply: an array of struct stat_record, whatever the result. The result is 0 if acceld can
	 * serve, -EAGAIN while its fast path is down, and -ESHUTDOWN during and after a drain.
	 */
	CONTROL_STATS,
	/* With `reason`. Hands the connection of endpoint `id` back. */
	CONTROL_HAND_BACK,
	/* Reply: the kernel socket that replaces endpoint `id`, which has STATUS_REPLACED. */
	CONTROL_COLLECT,
	/* Counts a socket that the shim leaves to the kernel for `reason`. No reply. */
	CONTROL_LEFT,
	/* Not after CONTROL_ATTACH. Reply: /dev/userfaultfd, or -EPERM for an unlisted user. */
	CONTROL_USERFAULTFD,
	/* As CONTROL_SYNC, and also releases what the program's dead processes held. */
	CONTROL_REAP,
	/* Reply: `placement`. */
	CONTROL_PLACEMENT,
	/*
	 * Asks for a CPU for a thread. With the allowed `cpus`, and in `id` 0, or the thread's
	 * present CPU plus 1. Reply: `id` is the CPU to pin the thread to, or the result is
	 * -EALREADY.
	 */
	CONTROL_PIN,
	/* A thread has left CPU `id`. No reply. */
	CONTROL_UNPIN,
	/* The first message of a child, from which acceld learns its process id. No reply. */
	CONTROL_HELLO,
	/*
	 * Not after CONTROL_ATTACH. With `filter`, and as `id` a cursor: 0, or the last reply's
	 * `id`. Reply: one page of the listing (listing.h); the next cursor, which is 0 after the
	 * last page.
	 */
	CONTROL_PROGRAMS,
	CONTROL_SOCKETS,
	/* Not after CONTROL_ATTACH. Reply: a capture's area, in use until this connection ends. */
	CONTROL_CAPTURE,
	/*
	 * With an arena that has lost its acceld, and the process's token as `id`. Reply: the token
	 * to use from now on as `id`; `daemon_generation`; the fast path's doorbell.
	 */
	CONTROL_REJOIN,
	/* With `id` 1, begins to hand everything back. With 0, serves again. */
	CONTROL_DRAIN,
	/* With a pool file (pool_file.h), whose first `id` chunks every process has mapped. */
	CONTROL_POOL,
	/*
	 * For a process that cannot map what it needs. Closes endpoint `id` if no process holds it,
	 * and otherwise notifies the ready sets that watch it. No reply.
	 */
	CONTROL_REVIEW,
	/*
	 * For a process that is about to give up its arena. Reply: a new connection, which takes
	 * only CONTROL_ATTACH at first. It works where the control socket is out of reach.
	 */
	CONTROL_SEPARATE,
	/* Reply: as `id`, a connection that was pending on listener `id`; or -EAGAIN. */
	CONTROL_ACCEPT,
	/* As REQUEST_RETIRE for listener `id`, from a process that no longer maps the arena. */
	CONTROL_RETIRE,
	/*
	 * With an established socket, and `open.settings`. Moves its connection to the fast path,
	 * and leaves the socket mute and deaf. No thread or process uses the socket meanwhile.
	 * Reply: the endpoint's `id`. After a failure the socket is as it was: -EBUSY means that it
	 * was not idle, -EAGAIN that it cannot be taken over for now, and CONTROL_USE_KERNEL that
	 * it never can.
	 */
	CONTROL_TAKE_OVER,
	/* Reply: `interface`, for the one numbered `id` from 0. Past the last, -ENODEV. */
	CONTROL_INTERFACE,

	/*
	 * Direct connections (direct_rings.h) use a control connection of their own, with no arena.
	 * It takes no other requests than those below. When it ends, so do the process's offers,
	 * and the process must leave all rings. acceld ends it to drain, and may when its policy
	 * changes.
	 *
	 * This is its first request. Reply: a ticket, which is a sealed file. A process that can no
	 * longer reach the control socket sends the ticket with this request to the rejoin socket,
	 * of this acceld or a later one, and gets none back.
	 */
	CONTROL_JOIN_DIRECT,
	/* Does nothing but reply. A socket that is sent to a stopped acceld could not be closed. */
	CONTROL_PING,
	/*
	 * With an established socket, of which acceld keeps no copy, and any `id`. Asks for rings,
	 * which come as CONTROL_GRANT if the other end is offered too within OFFER_LIFE. A grant
	 * that this offer completes is sent to both ends before the reply. The reply's result is 0,
	 * CONTROL_USE_KERNEL if the connection can never be direct, or -EAGAIN if it cannot be now.
	 *
	 * For a peer on another host the result is one of those two failures, CONTROL_NO_DEVICE, or
	 * else the kind of device on which CONTROL_TAKE_OVER would probably succeed.
	 */
	CONTROL_OFFER,
	/* Sent unasked by acceld: the memory of the rings, the offer's `id`, and `grant`. */
	CONTROL_GRANT,
	/*
	 * With a socket that has rings, whose unread bytes must go to the kernel. Reply: a file of
	 * RESCUE_BYTES. The result is -EBUSY while any process holds the other end.
	 */
	CONTROL_BEGIN_RESCUE,
	/*
	 * With that socket, read to its end; that file, filled; and `rescue`. Disconnects the
	 * socket. Reply: a new one on the same tuple, which delivers the file's bytes and then the
	 * ending.
	 */
	CONTROL_RESCUE,
	/* Takes back the offer `id`, of a socket that stays open. Any grant precedes the reply. */
	CONTROL_WITHDRAW,

	/*
	 * Takes the place of a CONTROL_FORK that has timed out. It is the first request on a
	 * connection that the parent makes for its child, and may come by the rejoin socket. With
	 * the arena, and as `id` a token that the parent has put into a free slot. No reply.
	 */
	CONTROL_ADOPT,

	/* A draining acceld sends the rest unasked, as a struct handoff, and then hangs up. */

	/* Comes first, in place of any reply that is due. */
	CONTROL_DRAINING,
	/* With the kernel socket that replaces connection `id`. */
	CONTROL_HANDOFF,
	/* With a Unix socket that holds a handoff for each client that waited on listener `id`. */
	CONTROL_CLIENTS,

	CONTROL_OPS
};

/* The result that leaves a socket to the kernel. Any other failure is passed on to the program. */
#define CONTROL_USE_KERNEL (-EXDEV)
/* The same for a connection to one of this host's own addresses, which the kernel always opens. */
#define CONTROL_ON_THIS_HOST (-ELOOP)
/* The result of attaching from another network namespace than acceld's. */
#define CONTROL_OTHER_NAMESPACE (-ENONET)
/* The result of CONTROL_ATTACH or CONTROL_OFFER, from an acceld that lacks the network device. */
#define CONTROL_NO_DEVICE (-ENODEV)
/*
 * Results of CONTROL_OFFER. On a shared interface the shim takes over only what gains, and on a
 * DPDK port all that is busy. A user with a limit on bandwidth gets the latter on either device,
 * since the kernel would not enforce that limit.
 */
#define CONTROL_ON_INTERFACE (-EREMOTE)
#define CONTROL_ON_PORT (-EREMOTEIO)

enum attach_condition {
	ATTACH_ALWAYS,	  /* the program also wants its threads pinned */
	ATTACH_IF_DEVICE, /* it wants only the fast path */
	ATTACH_IF_PORT,	  /* it wants only acceld's own handshake, which needs a DPDK port */
};

/* A connection that acceld has made ready. It is taken back after SPARE_LIFE. */
struct spare {
	uint32_t endpoint, generation;
};

#define SPARE_LIFE (40 * MILLISECOND)
#define MAX_SPARES 32u

struct spares {
	uint32_t count;
	struct spare list[MAX_SPARES];
};

#define OFFER_LIFE (5 * SECOND)

struct grant {
	uint64_t cookie; /* SO_COOKIE of the socket that was offered */
	uint32_t side;	 /* of the rings: 0 or 1 */
	uint32_t peer;	 /* the same for all connections to one process, and for no other's */
};

/* Room for what the kernel's buffers at both ends had, and for a ring. */
#define RESCUE_BYTES (16 * MIB)

enum rescue_ending {
	RESCUE_FIN,
	RESCUE_RESET,
	RESCUE_FIN_THEN_RESET,
	RESCUE_ENDINGS
};

struct rescue_request {
	uint32_t length; /* of the bytes in the file */
	uint32_t ending; /* an enum rescue_ending */
};

#define INTERFACE_TEXT_MAX 200

/* Whether acceld serves one of its interfaces. */
struct interface_report {
	char name[16];
	char why[INTERFACE_TEXT_MAX]; /* it is left to the kernel, as "cause; remedy", or empty */
	uint32_t is_proven;	      /* its frames have been seen to reach accel */
};

/* What acceld knows about a connection, for getsockopt(). */
struct conn_info {
	uint32_t receive_window; /* tcpi_rcv_wnd, which the headers of Linux 6.1 lack */
	uint32_t timestamp;	 /* the clock in the connection's TCP timestamps */
	/* struct tcp_info grows with the kernel's headers, but the reply's length must not. */
	union {
		struct tcp_info tcp;
		uint64_t room[48];
	};
};

_Static_assert(sizeof(struct tcp_info) <= sizeof(((struct conn_info *)0)->room),
	       "struct tcp_info has outgrown its room");

/*
 * The start of every message. `version` and `result` keep their places in every version of the
 * protocol, so that either side can report a mismatch.
 */
#define CONTROL_HEADER                                                            \
	uint32_t version;                                                         \
	int32_t result;	 /* of a reply: 0 or a negative errno */                  \
	uint32_t op;	 /* an enum control_op, which a reply repeats */          \
	uint32_t id;	 /* an endpoint, token or other number, as the op says */ \
	uint32_t length; /* of the body, in bytes */                              \
	uint32_t serial	 /* of a request that can be withdrawn, or 0. A reply repeats it. */

/* Room for any request, and for any reply whose body is not a list. */
struct control_message {
	CONTROL_HEADER;
	union {
		/* Bodies of requests. */
		struct {
			struct tcp_settings settings;
			struct address address; /* to connect to */
			uint16_t port;
			uint16_t spares; /* how many more connections to make ready */
		} open;
		struct listing_filter filter;
		uint32_t reason; /* an enum reason */
		cpu_set_t cpus;
		struct rescue_request rescue;

		/* Bodies of replies. */
		struct spares spares;
		uint32_t daemon_generation;
		struct conn_info info;
		struct placement placement;
		struct interface_report interface;
		struct grant grant;
	};
};

#define CONTROL_HEADER_BYTES offsetof(struct control_message, open)

/* The longest body of a reply that is a list: statistics, or a page of a listing. */
#define CONTROL_LIST_BYTES LISTING_PAGE_BYTES

/* A socket that a draining acceld passes to a process. The socket is the message's descriptor. */
struct handoff {
	CONTROL_HEADER;
	/* The peer, if the socket is a client that waited to be accepted. */
	struct address address;
	uint16_t port;
};

#define CONTROL_BODY_BYTES(member) ((uint32_t)sizeof(((struct control_message *)0)->member))

static inline uint32_t control_request_length(uint32_t op)
{
	switch (op) {
	case CONTROL_LISTEN:
	case CONTROL_CONNECT:
	case CONTROL_TAKE_OVER:
		return CONTROL_BODY_BYTES(open);
	case CONTROL_HAND_BACK:
	case CONTROL_LEFT:
		return CONTROL_BODY_BYTES(reason);
	case CONTROL_PIN:
		return CONTROL_BODY_BYTES(cpus);
	case CONTROL_PROGRAMS:
	case CONTROL_SOCKETS:
		return CONTROL_BODY_BYTES(filter);
	case CONTROL_RESCUE:
		return CONTROL_BODY_BYTES(rescue);
	default:
		return 0;
	}
}

static inline bool control_reply_is_list(uint32_t op)
{
	return op == CONTROL_STATS || op == CONTROL_PROGRAMS || op == CONTROL_SOCKETS;
}

/* For a reply that is not a list. One that reports a failure has no body. */
static inline uint32_t control_reply_length(uint32_t op, int32_t result)
{
	switch (result ? 0 : op) {
	case CONTROL_CONNECT:
		return CONTROL_BODY_BYTES(spares);
	case CONTROL_INFO:
		return CONTROL_BODY_BYTES(info);
	case CONTROL_PLACEMENT:
		return CONTROL_BODY_BYTES(placement);
	case CONTROL_INTERFACE:
		return CONTROL_BODY_BYTES(interface);
	case CONTROL_GRANT:
		return CONTROL_BODY_BYTES(grant);
	case CONTROL_REJOIN:
		return CONTROL_BODY_BYTES(daemon_generation);
	default:
		return 0;
	}
}

/* Completes the header of a request whose `op` is set. Returns how many bytes to send. */
static inline size_t control_finish_request(struct control_message *request)
{
	request->version = PROTOCOL_VERSION;
	request->length = control_request_length(request->op);
	return CONTROL_HEADER_BYTES + request->length;
}

/* Whether a reply of @size bytes in all is of our version, and has the length that it should. */
static inline bool control_reply_is_valid(const struct control_message *reply, size_t size)
{
	if (size < CONTROL_HEADER_BYTES || reply->version != PROTOCOL_VERSION ||
	    reply->length != size - CONTROL_HEADER_BYTES)
		return false;
	if (control_reply_is_list(reply->op))
		return reply->length <= CONTROL_LIST_BYTES;
	return reply->length == control_reply_length(reply->op, reply->result);
}

#endif
