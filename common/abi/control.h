/*
 * The protocol on acceld's control socket, a SOCK_SEQPACKET. A client sends one message and, unless
 * noted, reads one in reply. Each process of a program has its own connection, whose end tells
 * acceld that the process is gone.
 */
#ifndef ACCEL_CONTROL_H
#define ACCEL_CONTROL_H

#include <linux/tcp.h>
#include <sys/un.h>

#include "common/abi/counters.h"
#include "common/abi/endpoint.h"
#include "common/abi/listing.h"
#include "common/base/placement.h"

#define DEFAULT_CONTROL_SOCKET "/run/accel/accel.sock"

/* This and the control socket's path name an abstract socket that takes only CONTROL_REJOIN. */
#define REJOIN_PREFIX "accel:"

/* Returns the length of the address. */
static inline socklen_t rejoin_address(struct sockaddr_un *address, const char *control_path)
{
	const size_t lead = sizeof(REJOIN_PREFIX);
	size_t length = strnlen(control_path, sizeof(address->sun_path) - lead);

	*address = (struct sockaddr_un){ AF_UNIX, "\0" REJOIN_PREFIX };
	memcpy(address->sun_path + lead, control_path, length);
	return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + lead + length);
}

/* Covers these messages, the counters and the arena's layout. */
#define PROTOCOL_VERSION 5u

enum control_op {
	/* Makes an arena. Reply: `id` is the process's token; the arena and a doorbell. */
	CONTROL_ATTACH = 1,
	/* Prepares for a child. Reply: `id` is the child's token; the child's connection. */
	CONTROL_FORK,
	/* With a listening socket, `open`, and its `id` if it has one. Reply: `id`. */
	CONTROL_LISTEN,
	/* With a socket that is not connected, and `open`. Reply: its endpoint's `id`; `spares`. */
	CONTROL_CONNECT,
	/* Reply: a doorbell for ready set `id`. Or with the one that an earlier acceld made. */
	CONTROL_DOORBELL,
	/* Rings the doorbell of ready set `id`, which another process has. No reply. */
	CONTROL_RING,
	/* There is work in arena.to_slow. No reply. */
	CONTROL_WAKE,
	/* The same, with a reply once the work is done. */
	CONTROL_SYNC,
	/* Reply: `info` for endpoint `id`. */
	CONTROL_INFO,
	/* Reply: `stats`. The result is 0 once the daemon can serve. */
	CONTROL_STATS,
	/* With the placeholder socket of endpoint `id`, and `reason`. Moves the connection into it.
	 */
	CONTROL_HAND_BACK,
	/* Reply: the socket of endpoint `id`, which has STATUS_REPLACED. */
	CONTROL_COLLECT,
	/* Counts a socket that the shim leaves to the kernel for `reason`. No reply. */
	CONTROL_LEFT,
	/* Not after CONTROL_ATTACH. Reply: /dev/userfaultfd, or -EPERM if the user is not listed.
	 */
	CONTROL_USERFAULTFD,
	/* As CONTROL_SYNC, and also lets go of what the program's ended processes held. */
	CONTROL_REAP,
	/* Reply: `placement`. */
	CONTROL_PLACEMENT,
	/*
	 * With `cpus`, and in `id` 0, or 1 more than the thread's present CPU. Reply: `id` is the
	 * one that it should pin itself to, or the result is -EALREADY.
	 */
	CONTROL_PIN,
	/* A thread has left CPU `id`. No reply. */
	CONTROL_UNPIN,
	/* The first message of a child, from which acceld learns its process id. No reply. */
	CONTROL_HELLO,
	/*
	 * Not after CONTROL_ATTACH. With `listing.filter`, and in `id` 0 or the last reply's.
	 * Reply: `id` is 0 on the last page. Unless `listing.bytes` is 0, the page follows in a
	 * message of its own.
	 */
	CONTROL_PROGRAMS,
	CONTROL_SOCKETS,
	/* Not after CONTROL_ATTACH. Reply: a capture's area, in use until this connection ends. */
	CONTROL_CAPTURE,
	/*
	 * With an arena that has lost its acceld, and the process's token as `id`. Reply: `id` is
	 * its token now; `daemon_generation`; a doorbell.
	 */
	CONTROL_REJOIN,
	/* With `id` 1, begins to hand everything back. With 0, serves again. */
	CONTROL_DRAIN,
	/* With a pool file (pool_file.h), whose first `id` chunks every process has mapped. */
	CONTROL_POOL,
	/*
	 * For a process that cannot map what it needs. Closes endpoint `id` if no process holds it,
	 * and else tells the ready sets that watch it. No reply.
	 */
	CONTROL_REVIEW,

	/* A departing acceld sends these unasked, as a struct handoff, and then hangs up. */
	CONTROL_DRAINING, /* comes first, in place of any reply that is due */
	CONTROL_HANDOFF,  /* the kernel socket that replaces connection `id` */
	CONTROL_CLIENTS,  /* a socket with a parcel for each client that waited for listener `id` */

	CONTROL_OPS
};

/* The result that leaves a socket to the kernel. Other failures are the program's to see. */
#define CONTROL_USE_KERNEL (-EXDEV)
/* The result of attaching from another network namespace than acceld's. */
#define CONTROL_OTHER_NAMESPACE (-ENONET)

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

/* Small, as there may be very many in a queue. It begins as a control_message does. */
struct handoff {
	uint32_t version;
	int32_t result;
	uint32_t op, id;
	struct address address; /* of a client */
	uint16_t port;
};

/* What acceld knows about a connection, for getsockopt(). */
struct conn_info {
	struct tcp_info tcp;
	uint32_t receive_window; /* tcpi_rcv_wnd, which the headers of Linux 6.1 lack */
	uint32_t timestamp;	 /* the clock in its segments' timestamps */
};

struct control_message {
	/* These two keep their place in every version, so that a mismatch can be reported. */
	uint32_t version;
	int32_t result; /* 0 or a negative errno */

	uint32_t op;
	uint32_t id;
	union {
		struct {
			struct tcp_settings settings;
			struct address address; /* to connect to */
			uint16_t port;
			uint16_t spares; /* how many more to make ready */
		} open;
		struct {
			struct listing_filter filter;
			uint32_t bytes;
		} listing;
		struct spares spares;
		uint32_t reason; /* an enum reason */
		uint32_t daemon_generation;
		struct conn_info info;
		struct placement placement;
		cpu_set_t cpus;
#ifndef ACCEL_SHIM
		uint64_t stats[STAT_COUNT];
#endif
	};
};

/*
 * The length of each control message. The shim keeps messages on the program's stack and reads no
 * counters, so its struct is shorter: it pads what it sends, and cuts off what it receives.
 */
#define CONTROL_MESSAGE_BYTES \
	(offsetof(struct control_message, daemon_generation) + STAT_COUNT * sizeof(uint64_t))

_Static_assert(sizeof(struct control_message) <= CONTROL_MESSAGE_BYTES, "the counters are longest");

#endif
