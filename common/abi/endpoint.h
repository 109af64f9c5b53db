/* The state of one accelerated socket, shared by every process that holds it and by the daemons. */
#ifndef ACCEL_ENDPOINT_H
#define ACCEL_ENDPOINT_H

#include <errno.h>

#include "common/abi/congestion.h"
#include "common/abi/stream.h"
#include "common/wire/address.h"

/* Set by the daemons, and never cleared while the program holds the endpoint. */
enum endpoint_status {
	STATUS_LISTENER = 1 << 0,
	STATUS_CONNECTED = 1 << 1, /* the handshake has completed */
	STATUS_PEER_FIN = 1 << 2,  /* rx.written is final */
	STATUS_ENDED = 1 << 3,	   /* the connection is over: both FINs, a reset or a time-out */
	STATUS_FIN_ACKED = 1 << 4,

	/*
	 * Hand-back. STATUS_MOVING is set first, and is cleared again if the kernel refuses the
	 * connection.
	 */
	STATUS_MOVING = 1 << 5,
	STATUS_KERNEL = 1 << 6, /* a kernel socket is the connection now */
	STATUS_REPLACED =
		/*
		 * It is new, to fetch with CONTROL_COLLECT. Only a handshake gets no new one.
		 */
		1 << 7,

	/*
	 * The answer to REQUEST_RETIRE, or to a later post to the mailbox: no more clients will
	 * join the queue.
	 */
	STATUS_RETIRED = 1 << 8,
};

/* Set by the program. */
enum endpoint_request {
	REQUEST_SHUT_WRITE = 1 << 0, /* tx.written is final */
	REQUEST_SHUT_READ = 1 << 1,
	REQUEST_CLOSE = 1 << 2, /* no process holds it any more */
	REQUEST_CORK = 1 << 3,	/* hold back a last segment that is not full */
	/* Notify when tx_consumed reaches space_at. The fast path clears it. */
	REQUEST_SPACE = 1 << 4,
	REQUEST_RETIRE = 1 << 5,  /* a listener leaves new connections to the kernel */
	REQUEST_CONNECT = 1 << 6, /* the program has claimed this spare connection */
	/* Keep tx_sent up to date, and hold REQUEST_SPACE until it reaches sent_at. */
	REQUEST_TRACK_SENT = 1 << 7,
};

/* The rest of `requests` holds the low bits of the endpoint's generation. */
#define REQUEST_BITS 8

/* The socket options that the daemons act on. Zero asks for the default. */
struct tcp_settings {
	uint32_t receive_buffer, receive_low_water;
	uint32_t max_segment;
	uint32_t ttl, tos;	/* for IPv4 */
	uint32_t traffic_class; /* for IPv6 */
	uint32_t keepalive, keep_idle_s, keep_interval_s, keep_count;
	uint32_t user_timeout_ms;
	uint32_t syn_retries;
	uint32_t defer_accept_s;
	uint32_t reset_on_close;
	uint32_t congestion; /* an enum congestion */
};

/*
 * How acceld takes the send chunks from an idle socket, with neither side waiting for the other.
 * acceld sets CHAIN_ASKED, checks that the socket is not locked and has sent everything, and
 * changes that to CHAIN_TAKEN. The shim locks the socket, and changes CHAIN_ASKED back before it
 * uses the chain. If it finds CHAIN_TAKEN, the chain is gone.
 */
enum chain_claim {
	CHAIN_KEPT,
	CHAIN_ASKED,
	CHAIN_TAKEN,
};

/* Room for what the shim keeps about a socket. The daemons use only its first word, the lock. */
#define ENDPOINT_PROGRAM_BYTES 256

struct endpoint {
	/* Written by the daemons. */
	_Alignas(CACHE_LINE) _Atomic uint32_t status;
	_Atomic uint32_t error;	     /* an errno, which the program reads and clears */
	_Atomic uint32_t generation; /* tells one use of this endpoint from the next */
	struct stream rx;
	_Atomic uint32_t tx_consumed;	 /* acknowledged by the peer */
	_Atomic uint32_t space_grants;	 /* goes up to tell a writer to look for room again */
	uint32_t accept_queue;		 /* of a listener */
	_Atomic uint32_t congestion;	 /* the algorithm in use */
	_Atomic uint32_t send_buffer;	 /* applies unless the program sets SO_SNDBUF */
	_Atomic uint32_t receive_buffer; /* the size that the flow has now */
	/* For TCP_INFO: when rx.written and tx_consumed last advanced, in milliseconds. */
	_Atomic uint32_t received_at_ms, acked_at_ms;
	_Atomic uint32_t tx_sent; /* sent at least once; stale without REQUEST_TRACK_SENT */

	/* Written by the program. */
	_Alignas(CACHE_LINE) _Atomic uint32_t requests;
	_Atomic uint32_t tx_pushed; /* REQUEST_CORK does not hold back the bytes before this */
	struct stream tx;
	_Atomic uint32_t space_at; /* see REQUEST_SPACE */
	union {
		struct {
			_Atomic uint32_t rx_consumed, rx_cursor;
		};
		_Atomic uint64_t rx_progress; /* both, for endpoint_consume() */
	};
	/*
	 * The rx.epoch that rx_cursor belongs to. The daemons read these two only to reattach the
	 * arena.
	 */
	_Atomic uint32_t rx_epoch;
	_Atomic uint32_t tx_head;  /* the oldest send chunk, or 0 */
	_Atomic uint32_t tx_claim; /* an enum chain_claim */
	_Atomic uint32_t sleepers; /* the futex of the threads that wait for this endpoint alone */
	_Atomic uint64_t watchers; /* ready sets 0 to 63 */
	_Atomic uint64_t watcher_words; /* which words of arena.more_watchers to look at */

	_Alignas(CACHE_LINE) uint8_t program[ENDPOINT_PROGRAM_BYTES];

	struct tuple tuple;
	struct tcp_settings settings;
	/*
	 * rx_consumed and tx.written as hand-back found them. The shim repeats on the kernel socket
	 * whatever was read or written since.
	 */
	uint32_t moved_rx, moved_tx;

	/* Written by the program, but seldom. */
	/* The shim's state of this socket links to further epitems, so trimming must keep it. */
	_Atomic bool has_more_epitems;
	_Atomic uint32_t sent_at; /* see REQUEST_TRACK_SENT */
};

/* Whether any of the send stream's bytes from @start to @end must leave in spite of a cork. */
static inline bool endpoint_has_pushed(struct endpoint *endpoint, uint32_t start, uint32_t end)
{
	return load_relaxed(&endpoint->tx_pushed) - start - 1 < end - start;
}

/*
 * A lock in the arena holds its owner's token, or one of these flags ORed with the owner's process
 * id.
 */
#define SIGNED_BY_PID (1u << 30)
#define SIGNED_BY_ACCELD (SIGNED_BY_PID | 1u << 29) /* while it frees the endpoint's page */

static inline _Atomic uint32_t *endpoint_lock_word(struct endpoint *endpoint)
{
	return (_Atomic uint32_t *)endpoint->program;
}

static inline bool endpoint_is_locked(struct endpoint *endpoint)
{
	return atomic_load(endpoint_lock_word(endpoint));
}

/* Does nothing if the endpoint has been closed and used again since it had @generation. */
static inline void endpoint_request_close(struct endpoint *endpoint, uint32_t generation)
{
	uint32_t requests = atomic_load(&endpoint->requests);

	while (!((requests ^ generation << REQUEST_BITS) >> REQUEST_BITS) &&
	       !atomic_compare_exchange_weak(&endpoint->requests, &requests,
					     requests | REQUEST_CLOSE))
		continue;
}

/* The lowest bit of `sleepers`. The others count wake-ups, so that no sleeper misses one. */
#define ENDPOINT_ARMED 1u

/*
 * From now on a change wakes the threads that sleep on `sleepers`. Returns the value to sleep on.
 * The notifier stores its change and then reads the word; the caller, after this, looks for
 * changes.
 */
static inline uint32_t endpoint_arm(struct endpoint *endpoint)
{
	uint32_t armed = atomic_fetch_or(&endpoint->sleepers, ENDPOINT_ARMED) | ENDPOINT_ARMED;

	full_fence();
	return armed;
}

/*
 * Returns whether the caller must wake the sleepers. If the word changes meanwhile, another
 * notifier wakes them.
 */
static inline bool endpoint_disarm(struct endpoint *endpoint)
{
	uint32_t word = load_relaxed(&endpoint->sleepers);

	return unlikely(word & ENDPOINT_ARMED) &&
	       atomic_compare_exchange_strong(&endpoint->sleepers, &word, word + 1);
}

/* The chunk from which to seek the first unread byte. Call it only while there are unread bytes. */
static inline uint32_t endpoint_read_cursor(struct endpoint *endpoint)
{
	bool current = load_acquire(&endpoint->rx_epoch) == load_relaxed(&endpoint->rx.epoch);

	return (current ? load_relaxed(&endpoint->rx_cursor) : 0)
		       ?: load_relaxed(&endpoint->rx.first);
}

/*
 * The reader has finished with the bytes before @end, the last of which is in chunk @cursor. It is
 * one store, since a reader that was killed between two would leave a cursor that is of no use to
 * the socket's other holders. Pairs with the acquire that the fast path makes as it opens a flow
 * context.
 */
static inline void endpoint_consume(struct endpoint *endpoint, uint32_t cursor, uint32_t end)
{
	const union {
		uint32_t halves[2];
		uint64_t whole;
	} progress = { { end, cursor } };

	store_release(&endpoint->rx_progress, progress.whole);
}

/*
 * For an endpoint whose acceld is gone. Resets the connection, unless it has been handed back or
 * has ended.
 */
static inline void endpoint_orphan(struct endpoint *endpoint)
{
	uint32_t status = load_acquire(&endpoint->status);

	if (!(status & STATUS_KERNEL))
		atomic_fetch_and(&endpoint->status, ~STATUS_MOVING);
	if (!(status & (STATUS_ENDED | STATUS_KERNEL))) {
		atomic_store(&endpoint->error, ECONNRESET);
		atomic_fetch_or(&endpoint->status, STATUS_ENDED);
	}
}

/* Claims a spare connection. Returns false if acceld has taken it back. */
static inline bool endpoint_claim(struct endpoint *endpoint, uint32_t generation)
{
	uint32_t untouched = generation << REQUEST_BITS;

	return !load_relaxed(&endpoint->status) &&
	       atomic_compare_exchange_strong(&endpoint->requests, &untouched,
					      untouched | REQUEST_CONNECT);
}

#endif
