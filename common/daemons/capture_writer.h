/* The daemons' side of a packet capture (common/abi/capture.h): copying frames into its area. */
#ifndef ACCEL_CAPTURE_WRITER_H
#define ACCEL_CAPTURE_WRITER_H

#include <sys/types.h>

#include "common/abi/capture.h"
#include "common/daemons/counters.h"

/* Root is shown every frame, and so a frame that is no program's may as well be root's. */
#define ROOT_USER ((uid_t)0)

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

#endif
