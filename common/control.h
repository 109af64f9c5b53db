/*
 * The protocol on acceld's control socket, a SOCK_SEQPACKET. A client sends one message and, unless
 * noted, reads one in reply. Each process of a program has its own connection, whose end tells
 * acceld that the process is gone.
 */
#ifndef ACCEL_CONTROL_H
#define ACCEL_CONTROL_H

#include <linux/tcp.h>

#include "common/counters.h"
#include "common/endpoint.h"
#include "common/placement.h"

#define DEFAULT_CONTROL_SOCKET "/run/accel/accel.sock"

/* Covers these messages, the counters and the arena's layout. */
#define PROTOCOL_VERSION 3u

enum control_op {
	/* Makes an arena. Reply: `id` is the process's token; the arena and a doorbell. */
	CONTROL_ATTACH = 1,
	/* Prepares for a child. Reply: `id` is the child's token; the child's connection. */
	CONTROL_FORK,
	/* With a listening socket, `open`, and its `id` if it has one. Reply: `id`. */
	CONTROL_LISTEN,
	/* With a socket that is not connected, and `open`. Reply: its endpoint's `id`; `spares`. */
	CONTROL_CONNECT,
	/* Reply: the doorbell of channel `id`. */
	CONTROL_DOORBELL,
	/* Rings the doorbell of channel `id`, which another process has. No reply. */
	CONTROL_RING,
	/* There is work in arena.to_slow. No reply. */
	CONTROL_WAKE,
	/* The same, with a reply once the work is done. */
	CONTROL_SYNC,
	/* Reply: `info` for endpoint `id`. */
	CONTROL_INFO,
	/* Reply: `stats`. The result is 0 once the daemon can serve. */
	CONTROL_STATS,
	/* With the stand-in of endpoint `id`, and `reason`. Moves the connection into it. */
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
	CONTROL_OPS
};

/* The result that leaves a socket to the kernel. Other failures are the program's to see. */
#define CONTROL_USE_KERNEL (-EXDEV)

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
		struct spares spares;
		uint32_t reason; /* an enum reason */
		struct tcp_info info;
		struct placement placement;
		cpu_set_t cpus;
		uint64_t stats[STAT_COUNT];
	};
};

#endif
