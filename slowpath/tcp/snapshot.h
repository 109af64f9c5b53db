/* One end of a connection, frozen: all that the kernel needs to carry on with it. */
#ifndef ACCEL_SNAPSHOT_H
#define ACCEL_SNAPSHOT_H

#include <sys/types.h>

#include "common/abi/stream.h"
#include "common/wire/wire.h"

/* The properties of the program's socket that a replacement made by acceld must have too. */
struct socket_origin {
	int family;
	uid_t owner;
	bool outgoing;
	int device; /* the index of the device that the socket is bound to, or 0 */
};

/*
 * The bytes of a stream from `start` up to `end`. `cursor` is a chunk at or before the first of
 * them.
 */
struct span {
	uint32_t cursor, start, end;
};

struct snapshot {
	/* The placeholder socket, or -1 to have a new socket made and stored here. */
	int socket;
	struct socket_origin origin;
	struct tuple tuple;

	struct chunk_store *store;
	struct span unread, unacknowledged, unsent;
	/* Used if there is no store: the unread bytes, whose span then starts at 0. */
	const uint8_t *received;

	uint32_t snd_wnd, snd_wl1, rcv_wnd;
	uint32_t send_buffer, receive_buffer; /* minimum sizes, in the units of getsockopt() */
	uint32_t timestamp;
	uint16_t mss;
	uint8_t options, snd_scale, rcv_scale;

	bool fin_queued, fin_sent;
	bool writer_active;  /* the shim may have more bytes to write once the socket is rebuilt */
	bool quiet;	     /* the peer is gone, and must not be probed */
	bool reset_on_close; /* closing this end, which no program holds, must send a reset */

	/* Set if the rebuild failed for lack of TCP memory. */
	bool lacked_memory;
};

#endif
