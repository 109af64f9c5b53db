/*
 * The pages in which acceld lists programs and sockets. A page is a sequence of entries, each
 * followed by its process ids, which are padded to a multiple of 8 bytes. acceld keeps nothing
 * between pages: the client passes a cursor back.
 */
#ifndef ACCEL_LISTING_H
#define ACCEL_LISTING_H

#include "common/abi/stat_record.h"
#include "common/wire/address.h"

#define LISTING_PAGE_BYTES (64 * KIB)
#define PROCESS_NAME_BYTES 16

/* The `state` of a listener. States have Linux's numbers, so this is TCP_LISTEN. */
#define LISTED_LISTENER 10

/* Which entries to list. A member that is zero matches every entry. */
struct listing_filter {
	int32_t pid;
	uint16_t port; /* at either end, in network byte order */
	uint16_t listeners_only;
};

struct listing_entry {
	uint64_t program; /* the program's number, never reused while acceld runs */
	uint32_t size;	  /* of the entry with all that follows it: a multiple of 8 */
	uint32_t pid_count;
	uint32_t user;
	char name[PROCESS_NAME_BYTES]; /* any bytes, ended by a zero */
};

/*
 * After the process ids come `stat_count` of struct stat_record: the program's own values of the
 * statistics that are kept by program. Those that are zero are left out.
 */
struct program_entry {
	struct listing_entry entry;
	uint32_t stat_count;
};

struct socket_entry {
	struct listing_entry entry;
	struct tuple tuple;
	uint8_t state;
	bool local; /* a direct connection: the other end is on this host */
	/* For a listener: the connections that wait to be accepted, and the backlog. */
	uint32_t receive_queue, send_queue;
	uint32_t half_open;
	uint32_t rtt, retransmissions; /* `rtt` is in microseconds, or 0 if not known */
	uint64_t bytes_received, bytes_acked;
};

#endif
