/*
 * Two of the unit tests' hosts, back to back. Frames are built where the other host reads them, so
 * the network device costs next to nothing. Only the time in a fast path is measured.
 */
#ifndef BENCH_MEMORY_PORT_H
#define BENCH_MEMORY_PORT_H

#include "tests/unit/rig/app.h"

#define FRAME_SLOTS 4096

struct end {
	struct host *host;
	struct app *app;
	struct end *other;
	struct engine_io io;
	uint64_t nanoseconds;

	/* The frames that this end has sent and the other has not yet received. */
	uint32_t count;
	struct rx_frame frames[FRAME_SLOTS];
	_Alignas(CACHE_LINE) uint8_t slots[FRAME_SLOTS][FRAME_MAX];
};

extern struct end client, server;

/* With @offload the device claims to compute and verify checksums. */
void ends_init(bool offload);

/* Runs @first's fast path until it has no work, then the other's, until no frame is left. */
void ends_exchange(struct end *first);

/* Runs both daemons of both hosts until they sleep, off the stopwatch. */
void ends_settle(void);

/*
 * Advances the hosts' clocks. They are virtual, so a slow machine sends the same packets as a fast
 * one.
 */
void ends_pass_time(uint64_t microseconds);

#endif
