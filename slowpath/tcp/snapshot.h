/* One end of a connection, frozen: all that the kernel needs to carry on with it. */
#ifndef ACCEL_SNAPSHOT_H
#define ACCEL_SNAPSHOT_H

#include <sys/types.h>

#include "common/abi/stream.h"
#include "common/wire/wire.h"

/* What a socket that acceld makes for a program must be like. */
struct socket_origin {
	int family;
	uid_t owner;
	bool outgoing;
	int device; /* that it is bound to, or 0 */
};

/* Bytes of a stream, from `start` up to `end`. `cursor` is a chunk at or before the first. */
struct span {
	uint32_t cursor, start, end;
};

struct snapshot {
	int socket; /* the placeholder socket, or -1 for a new one, which is then left here */
	struct socket_origin origin;
	struct tuple tuple;
	bool local;

	struct chunk_store *store;
	struct span unread, unacknowledged, unsent;

	uint32_t snd_wnd, snd_wl1, rcv_wnd;
	uint32_t send_buffer, receive_buffer; /* the least sizes, as getsockopt() gives them */
	uint32_t timestamp;
	uint16_t mss;
	uint8_t options, snd_scale, rcv_scale;

	bool fin_queued, fin_sent;
	bool writer_active;  /* the shim may have more bytes to write once the socket is rebuilt */
	bool quiet;	     /* the peer is gone, and must not be probed */
	bool reset_on_close; /* for an end that no program holds */

	bool lacked_memory; /* set in the first end by a rebuild that failed for that reason */
};

#endif
