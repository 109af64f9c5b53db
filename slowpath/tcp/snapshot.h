/* One end of a connection, frozen: all that the kernel needs to carry on with it. */
#ifndef ACCEL_SNAPSHOT_H
#define ACCEL_SNAPSHOT_H

#include <sys/types.h>

#include "common/abi/endpoint.h"
#include "common/wire/wire.h"

/* The properties of the program's socket that a replacement made by acceld must have too. */
struct socket_origin {
	int family;
	uid_t owner;
	bool outgoing;
	int device; /* the index of the device that the socket is bound to, or 0 */
	gid_t group;
	uint32_t mark;
	uint64_t cgroup; /* its id, or 0 if that is not known */
};

/* acceld's descriptors for a connection that it has taken over. Each is 0 if there is none. */
struct way_back {
	int muted;  /* the program's socket, for as long as the connection lasts */
	int socket; /* a new one, in reserve for the hand-back */
};

/* The state of an idle connection, as its muted socket has it. */
struct kernel_tcp {
	uint32_t snd_nxt, rcv_nxt, snd_wnd, rcv_wnd;
	uint32_t timestamp;    /* the clock of its TCP timestamps */
	uint64_t timestamp_at; /* a time just before that was read */
	uint16_t mss;	       /* with no room deducted for options */
	uint8_t options, snd_scale, rcv_scale;
	bool ecn;
	uint32_t srtt, rttvar, min_rtt;
	uint32_t cwnd, ssthresh; /* in segments */
	uint32_t retransmits;
	uint64_t bytes_acked, bytes_received;
	const uint8_t *unread; /* the bytes before rcv_nxt that the program has yet to read */
	uint32_t unread_length;
};

/*
 * The bytes of a stream from `start` up to `end`. `cursor` is a chunk at or before the first of
 * them.
 */
struct span {
	uint32_t cursor, start, end;
};

struct snapshot {
	/*
	 * A socket that only acceld holds, or -1. A rebuild that succeeds stores its socket here,
	 * and has closed the given one if it has used another.
	 */
	int socket;
	int muted; /* the socket that has the tuple now, or 0 */
	struct program *program;
	struct tcp_settings settings;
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
	bool ecn;

	bool fin_queued, fin_sent, fin_received;
	bool writer_active;  /* the shim may have more bytes to write once the socket is rebuilt */
	bool quiet;	     /* the peer is gone, and must not be probed */
	bool reset_on_close; /* closing this end, which no program holds, must send a reset */
	bool is_over;	     /* only TIME_WAIT is left, and the socket must send nothing */

	/* Why the rebuild failed: for lack of TCP memory, or because of the socket's cgroup. */
	bool lacked_memory, was_forbidden;
};

#endif
