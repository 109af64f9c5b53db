/* Makes the files behind shared memory. */
#ifndef ACCEL_MEMFD_H
#define ACCEL_MEMFD_H

#include <stddef.h>

/* Returns a memfd whose size can never change, so that no mapping of it can fault. Or -1. */
int make_sealed_memory(const char *name, size_t size);

#endif
