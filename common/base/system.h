/* Shared mappings and raw_syscall() for the daemons and accelctl. The shim has its own. */
#ifndef ACCEL_BASE_SYSTEM_H
#define ACCEL_BASE_SYSTEM_H

#include "common/base/message.h"

/* Maps a whole memfd, and keeps it out of core dumps. Returns NULL on failure. */
void *map_shared(int fd, size_t size);

/* Faults the pages in now. That is only an optimisation, so errors are ignored. */
void make_resident(void *memory, size_t size);

#endif
