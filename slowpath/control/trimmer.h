/* Runs slowpath/tcp/trim.c and relief.c from the event loop, in steps that keep it responsive. */
#ifndef ACCEL_TRIMMER_H
#define ACCEL_TRIMMER_H

#include "common/base/base.h"

/* Does what is due. Returns when to call it again. */
uint64_t trimmer_serve(uint64_t now);

#endif
