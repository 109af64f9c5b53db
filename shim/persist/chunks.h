/*
 * Has the fast path receive large chunks straight into the pool file, so that a record of the log
 * can refer to bytes that were never copied.
 *
 * A hold is a count in the arena (struct loans), so it outlives the process that took it.
 */
#ifndef ACCEL_SHIM_PERSIST_CHUNKS_H
#define ACCEL_SHIM_PERSIST_CHUNKS_H

#include "common/base/base.h"

/* Whether a call of chunks_offer() might change anything. It needs no lock. */
bool chunks_are_wanted(void);

/*
 * Offers acceld the first @count chunks of the pool file @fd, whose blocks are allocated. Every
 * call passes the same file.
 */
void chunks_offer(int fd, uint32_t count);

/*
 * If @bytes, which the caller has borrowed, lie in one chunk of the pool, takes a hold on that
 * chunk and returns their offset in the file. Otherwise returns -1.
 */
int64_t chunks_hold(const void *bytes, size_t length);

/* Drops one hold. Uses no lock and no thread-local storage. */
void chunks_release(uint64_t offset);

/*
 * Gives up the pool file, in a forked child and when the log ends. An existing mapping stays, but
 * no more holds are taken and no other file is offered. The fast path goes on writing to the file,
 * so it must not be truncated or reused.
 */
void chunks_disown(void);
/* The process has given up its arena, and with it any pool file that was mapped there. */
void chunks_forget(void);

#endif
