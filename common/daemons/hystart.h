/* The state of HyStart++ (fastpath/engine/tcp/hystart.c). It is valid while a flow has
 * FLOW_HYSTART. */
#ifndef ACCEL_HYSTART_H
#define ACCEL_HYSTART_H

#include "common/base/base.h"

/* RFC 9406's N_RTT_SAMPLE. */
#define HYSTART_SAMPLES 8u

/* The timed bytes of one round are acknowledged while those of the next round are sent. */
#define HYSTART_TIMED (2 * HYSTART_SAMPLES)

struct hystart {
	uint32_t round_end;	/* the round lasts until a byte beyond this is acknowledged */
	uint32_t last_min, min; /* the least RTT of the last round and of this one, or 0 */
	uint32_t css_baseline;	/* `min` when conservative slow start began; 0 outside it */
	uint8_t css_rounds, samples;
	uint8_t acks;	/* ACKs in this round, counted up to HYSTART_SAMPLES */
	uint8_t wanted; /* how many of the next segments are to be timed */

	/* A queue of the bytes that are being timed. */
	uint8_t first, count;
	struct timed_byte {
		uint32_t seq, sent_at;
	} timed[HYSTART_TIMED];
};

#endif
