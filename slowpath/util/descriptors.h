/*
 * acceld's table of descriptors. The low numbers are kept from clients, so that a child can be
 * started without a copy of any descriptor that a client has sent.
 */
#ifndef ACCEL_DESCRIPTORS_H
#define ACCEL_DESCRIPTORS_H

#include <sys/types.h>

#include "common/base/base.h"

/* The kernel always copies at least this many entries of a table of descriptors. */
#define LOW_DESCRIPTORS 64

/* Raises RLIMIT_NOFILE as far as allowed, and returns it. */
uint32_t raise_descriptor_limit(void);

/*
 * Opens those of descriptors 0 to 2 that are closed. Otherwise the log could be written into shared
 * memory that had got number 2.
 */
void fill_standard_descriptors(void);

/* Fills the numbers below LOW_DESCRIPTORS, so that no client's descriptor ever gets one. */
bool reserve_low_descriptors(void);

/*
 * Gives @fd one of the reserved numbers while any is left, so that it takes none from clients. @fd
 * must be close-on-exec, quick to close, and kept for good. Returns its number; -1 stays -1.
 */
int move_to_low_descriptor(int fd);

/*
 * As fork(), but the child gets only the low descriptors and *@fd, whose number there it finds in
 * *@fd. The child would have to close any other, and a close can block (closer.h). In the parent
 * this returns once the child has called exec or ended.
 */
pid_t fork_with_descriptor(int *fd);

#endif
