/*
 * How frames get from the daemons to `accelctl capture`.
 *
 * Each capture has an area of shared memory, with a lane for every thread that sees frames. A
 * writer never waits and wakes nobody: the reader polls, and a frame that finds its lane full is
 * counted. The reader can write all of the area, so the daemons take nothing there on trust. Whose
 * frames it gets is kept in their own memory.
 */
#ifndef ACCEL_CAPTURE_H
#define ACCEL_CAPTURE_H

#include <sys/types.h>

#include "common/abi/arena.h"
#include "common/abi/counters.h"
#include "common/wire/filter.h"
#include "common/wire/wire.h"

#define MAX_CAPTURES 8u
#define MAX_FILTER_STEPS 512u
#define LANE_BYTES (4 * MIB)

/* The fast path's cores have the lanes before this one. */
#define SLOW_PATH_LANE MAX_CORES
#define CAPTURE_LANES (MAX_CORES + 1)

/* Root is shown every frame, and so a frame that is no program's may as well be root's. */
#define ROOT_USER ((uid_t)0)

/* The frame's first `kept` bytes follow it. */
struct capture_record {
	uint64_t time; /* nanoseconds of CLOCK_REALTIME */
	uint32_t length;
	uint16_t kept;
	uint16_t partial_checksum; /* the port was going to finish it */
};

struct capture_lane {
	/* In bytes. A new fast path goes on from the last whole record of a dead one. */
	_Alignas(CACHE_LINE) _Atomic uint32_t head;
	_Alignas(CACHE_LINE) _Atomic uint32_t tail;
	_Atomic uint64_t dropped;
	/* A record that begins near the end runs over it, and so is in one piece. */
	_Alignas(PAGE_BYTES) uint8_t bytes[LANE_BYTES + sizeof(struct capture_record) + FRAME_MAX];
};

struct capture_area {
	_Atomic bool begun; /* a fast path has taken it up */
	/* From the reader. While there are no steps, no frame matches. */
	_Atomic uint32_t filter_steps;
	struct sock_filter filter[MAX_FILTER_STEPS];
	struct capture_lane lanes[CAPTURE_LANES];
};

/* The captures that one thread writes to. */
struct captures {
	uint32_t active; /* a bit for each */
	struct capture {
		struct capture_area *area;
		uid_t user;
	} each[MAX_CAPTURES];
};

struct sighting {
	const uint8_t *frame;
	uint32_t length; /* UINT32_MAX for one that cannot be read */
	uint64_t time;
	bool partial_checksum;
};

/* @area is NULL to end one. */
void captures_set(struct captures *captures, uint32_t slot, struct capture_area *area, uid_t user);

/* Those of @user, as a bit for each. */
uint32_t captures_of(const struct captures *captures, uid_t user);

/* Copies the frame to those captures in @which whose filters want it. */
void captures_offer(const struct captures *captures, uint32_t which, uint32_t lane,
		    const struct sighting *sighting, struct stats *stats);

uint64_t capture_clock(void);

/* For the reader: the oldest record of all lanes, or NULL. Once done with it, call the second. */
struct capture_record *capture_peek(struct capture_area *area, uint32_t *lane);
void capture_pop(struct capture_area *area, uint32_t lane);

#endif
