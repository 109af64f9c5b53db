/*
 * How many ready sockets a program is told of at a time (a wake batch), when it shares a CPU with
 * the fast path.
 *
 * Left alone, all requests in flight bunch into one convoy. The program gets them at once, its
 * replies leave at once, and each host idles while the other works. So when the fast path has had
 * time to spare, it delivers the events of only half the sockets, and sends their replies before it
 * delivers the rest. After that it keeps the two halves even.
 */
#ifndef ACCEL_WAKE_BATCH_H
#define ACCEL_WAKE_BATCH_H

#include "common/base/base.h"

/*
 * The least idle time, in microseconds, that counts as time to spare. One more batch costs about
 * half of this.
 */
#define SPARE_TIME 10
#define SMALLEST_WAKE_BATCH 4u

/*
 * At most this many frames are received before a batch, so that the program finds their bytes in
 * the cache.
 */
#define WAKE_BATCH_FRAMES 128u

/*
 * The most microseconds for which the fast path keeps the CPU after a batch. Other programs may
 * have work.
 */
#define LONGEST_KEEP 64u

struct wake_batch {
	uint32_t last_size;  /* sockets in the last batch */
	uint64_t began_at;   /* when the last batch began */
	uint64_t idle;	     /* the core's idle time since then */
	uint64_t keep_until; /* until then the fast path polls without yielding */
	bool had_spare;
};

/* Begins a batch. Returns how many of the @waiting sockets it has. */
static inline uint32_t wake_batch_begin(struct wake_batch *wake_batch, uint32_t waiting,
					uint64_t now)
{
	uint64_t busy = now - wake_batch->began_at - wake_batch->idle;
	bool spare = wake_batch->idle > max_of(busy / 2, (uint64_t)SPARE_TIME);
	/*
	 * Split only after spare time twice in a row. Once may have been a pause of the other host.
	 */
	bool cut = spare && wake_batch->had_spare;
	uint32_t size = (waiting + (cut ? 0 : wake_batch->last_size) + 1) / 2;

	wake_batch->had_spare = spare && !cut;
	wake_batch->last_size = size + SMALLEST_WAKE_BATCH > waiting ? waiting : size;
	wake_batch->began_at = now;
	wake_batch->idle = 0;
	return wake_batch->last_size;
}

/*
 * Ends a batch. The program has nothing to do now, so a yield would only keep the fast path from
 * the network device. But across scheduler groups, the program's next yield fails if the fast path
 * has used more time than it (common/abi/handover.h). So the fast path keeps the CPU for about as
 * long as the program worked: a microsecond for each socket beyond the first.
 */
static inline void wake_batch_end(struct wake_batch *wake_batch, uint64_t now)
{
	wake_batch->keep_until = now + min_of(wake_batch->last_size, LONGEST_KEEP) - 1;
}

#endif
