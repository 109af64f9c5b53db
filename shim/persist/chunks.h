/*
 * Has the fast path receive large chunks straight into the pool file, so that a record of the log
 * can refer to bytes that were never copied.
 *
 * A hold is a count in the arena (struct loans), so it outlives the process that took it.
 */
#ifndef ACCEL_SHIM_PERSIST_CHUNKS_H
#define ACCEL_SHIM_PERSIST_CHUNKS_H

#include "common/base/base.h"

/* Whether chunks_offer() might change anything. Needs no lock. */
bool chunks_are_wanted(void);

/* Offers acceld the first @count chunks of @fd, which is allocated, and always the same file. */
void chunks_offer(int fd, uint32_t count);

/*
 * If @bytes, which the caller has borrowed, lie in one chunk of the pool, takes a hold on that
 * chunk and returns their offset in the file. Otherwise returns -1.
 */
int64_t chunks_hold(const void *bytes, size_t length);

/* Drops one hold. Uses no lock and no thread-local storage. */
void chunks_release(uint64_t offset);

/*
 * In a forked child, and when the log ends. A mapping stays, but gives no more holds, and no other
 * pool is offered. The fast path goes on writing to the file, which must not be cut or used again.
 */
void chunks_disown(void);

#endif
