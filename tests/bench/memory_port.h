/*
 * Two of the unit tests' hosts, back to back. Frames are built where the other host reads them, so
 * the port costs next to nothing, and a stopwatch runs only while a fast path does.
 */
#ifndef BENCH_MEMORY_PORT_H
#define BENCH_MEMORY_PORT_H

#include "tests/unit/rig/app.h"

#define PORT_SLOTS 4096

struct end {
	struct host *host;
	struct app *app;
	struct end *other;
	struct engine_io io;
	uint64_t nanoseconds;

	/* What it has sent and the other has not yet received. */
	uint32_t count;
	struct rx_frame frames[PORT_SLOTS];
	_Alignas(CACHE_LINE) uint8_t slots[PORT_SLOTS][FRAME_MAX];
};

extern struct end client, server;

/* With @offload the port claims to make and verify checksums. */
void ends_init(bool offload);

/* Runs @first's fast path until it has no work, then the other's, until no frame is left. */
void ends_exchange(struct end *first);

/* Runs both daemons of both hosts until they sleep, off the stopwatch. */
void ends_settle(void);

/* The hosts' clocks are virtual, so a slow machine sends the same packets as a fast one. */
void ends_pass_time(uint64_t microseconds);

#endif
