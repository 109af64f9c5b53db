/*
 * How frames get from the daemons to `accelctl capture`.
 *
 * Each capture has an area of shared memory, with a ring (a lane) for every thread that sees
 * frames. A writer never waits and wakes nobody: the reader polls, and a frame that finds its lane
 * full is counted as dropped. The reader can write all of the area, so the daemons take nothing
 * there on trust. They keep the capture's user, which decides whose frames it gets, in their own
 * memory.
 */
#ifndef ACCEL_CAPTURE_H
#define ACCEL_CAPTURE_H

#include "common/abi/arena.h"
#include "common/wire/filter.h"
#include "common/wire/wire.h"

#define MAX_CAPTURES 8u
#define MAX_FILTER_STEPS 512u
#define LANE_BYTES (4 * MIB)
/* A longer frame is cut to this length. */
#define CAPTURED_MAX 0xffffu

/* The fast path's cores have the lanes before this one. */
#define SLOW_PATH_LANE MAX_CORES
#define CAPTURE_LANES (MAX_CORES + 1)

/* The frame's first `kept` bytes follow it. */
struct capture_record {
	uint64_t time; /* nanoseconds of CLOCK_REALTIME */
	uint32_t length;
	uint16_t kept;
	uint16_t partial_checksum; /* the network device was going to finish the checksum */
};

struct capture_lane {
	/*
	 * The reader advances `head`, and the writer `tail`. Both count bytes. A new fast path
	 * continues after the last whole record of a dead one.
	 */
	_Alignas(CACHE_LINE) _Atomic uint32_t head;
	_Alignas(CACHE_LINE) _Atomic uint32_t tail;
	_Atomic uint64_t dropped;
	/*
	 * A record that begins near LANE_BYTES runs past that instead of wrapping, so it is in one
	 * piece.
	 */
	_Alignas(PAGE_BYTES)
		uint8_t bytes[LANE_BYTES + sizeof(struct capture_record) + CAPTURED_MAX + 1];
};

struct capture_area {
	_Atomic bool begun; /* a fast path has begun to write to the area */
	/* acceld has revoked the rings of the direct connections that the filter matches. */
	_Atomic bool direct_revoked;
	/* The reader sets a classic BPF filter. While it has no steps, no frame matches. */
	_Atomic uint32_t filter_steps;
	struct sock_filter filter[MAX_FILTER_STEPS];
	struct capture_lane lanes[CAPTURE_LANES];
};

#define CAPTURE_ALIGNMENT ((uint32_t) _Alignof(struct capture_record))

static inline uint32_t capture_record_size(uint32_t kept)
{
	return (uint32_t)sizeof(struct capture_record) +
	       (kept + CAPTURE_ALIGNMENT - 1) / CAPTURE_ALIGNMENT * CAPTURE_ALIGNMENT;
}

/* @position is untrusted, and may be any number. */
static inline struct capture_record *capture_record_at(struct capture_lane *lane, uint32_t position)
{
	return (struct capture_record *)&lane->bytes[position % LANE_BYTES & -CAPTURE_ALIGNMENT];
}

/*
 * For the reader: the oldest record of all lanes, or NULL. Once done with the record, call
 * capture_pop() with its *@lane.
 */
struct capture_record *capture_peek(struct capture_area *area, uint32_t *lane);
void capture_pop(struct capture_area *area, uint32_t lane);

#endif
