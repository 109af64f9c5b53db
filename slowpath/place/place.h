/* Puts the daemons and their shared memory on the port's NUMA node, and in huge pages. */
#ifndef ACCEL_PLACE_H
#define ACCEL_PLACE_H

#include "common/base/placement.h"

extern struct placement placement;

/* Call it before memory is touched. The fast path inherits our CPUs and our memory policy. */
void place_start(void);

/* Takes on a memfd that nobody has touched yet. @index is a program's, or 0 for the core. */
void place_memory(uint32_t index, int fd, void *mapping, size_t size);
void place_forget(uint32_t index);
/* Some pages of that memory have been freed. */
void place_note_trimmed(uint32_t index);

/* Call it once the core's resident parts are backed, and before any traffic. */
void place_shm_is_ready(void);

/* Moves memory that has filled up into huge pages. Returns when to call again. */
uint64_t place_serve(uint64_t now);

#endif
