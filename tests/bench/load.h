/* The load client's connections and event loop. Each connection has one request at a time. */
#ifndef BENCH_LOAD_H
#define BENCH_LOAD_H

#include <netdb.h>

#include "tests/bench/exchange.h"
#include "tests/bench/histogram.h"

/* Times here are nanoseconds. */

struct load_settings {
	uint64_t connections;
	uint64_t in_flight;  /* 0 for one on every connection */
	uint64_t rate;	     /* 0 for a closed loop */
	uint64_t time_every; /* in a closed loop, one request in this many is timed */
	uint64_t reconnect;  /* requests on a connection before it is closed; 0 for no limit */
	uint64_t lead_in_ms; /* for which each of the first connections is busy alone */
};

struct tally {
	uint64_t time, requests;
	uint64_t unsent; /* of an open loop's requests, those still waiting at the end */
	struct histogram latencies;
};

/* Totals since the start, of timed and untimed exchanges alike. */
struct traffic {
	uint64_t connections, requests, bytes_sent, bytes_received, replies_checked;
};

extern struct traffic traffic;

/* @address must last as long as the load. */
void load_connect(const struct load_settings *settings, const struct addrinfo *address);

/* Has the server return the payloads that are to be recycled, if any. It overwrites a key. */
void load_recycle(void);

/* Makes one exchange on every connection. */
void load_sweep(enum purpose purpose);

/* Sends requests for @duration, waits for their replies, and adds them to @tally. */
void load_apply(uint64_t duration, struct tally *tally);

#endif
