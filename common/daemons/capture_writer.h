/* The daemons' side of a packet capture (common/abi/capture.h): copying frames into its area. */
#ifndef ACCEL_CAPTURE_WRITER_H
#define ACCEL_CAPTURE_WRITER_H

#include <sys/types.h>

#include "common/abi/capture.h"
#include "common/daemons/counters.h"

/* Root's captures get every frame, so a frame that belongs to no program counts as root's. */
#define ROOT_USER ((uid_t)0)

/* The captures that one thread writes to. */
struct captures {
	uint32_t active; /* a bit for each slot in use */
	struct capture {
		struct capture_area *area;
		uid_t user;
	} each[MAX_CAPTURES];
};

/* A frame that is offered to the captures. */
struct sighting {
	const uint8_t *frame;
	uint32_t length; /* UINT32_MAX for a frame that cannot be read */
	uint64_t time;
	bool partial_checksum;
};

/* Starts a capture in @slot, or ends it if @area is NULL. */
void captures_set(struct captures *captures, uint32_t slot, struct capture_area *area, uid_t user);

/* The slots of @user's captures, as a bit for each. */
uint32_t captures_of(const struct captures *captures, uid_t user);

/* Copies the frame to those captures in @which whose filters want it. */
void captures_offer(const struct captures *captures, uint32_t which, uint32_t lane,
		    const struct sighting *sighting, struct stats *stats);

/* The time for a frame: nanoseconds of CLOCK_REALTIME. */
uint64_t capture_clock(void);

#endif
