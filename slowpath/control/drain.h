/*
 * How acceld stops serving and loses nothing. Each connection is rebuilt in a kernel socket, which
 * is sent down the control connection of every process that holds it (common/abi/control.h). There
 * it outlives acceld, and lives exactly as long as that process, whether or not it ever looks.
 */
#ifndef ACCEL_DRAIN_H
#define ACCEL_DRAIN_H

#include "common/base/base.h"

/* From now on programs, listeners and connections are refused. It may be called again. */
void drain_begin(void);
/* Call it outside loop_dispatch(). Returns when to call again. */
uint64_t drain_serve(uint64_t now);
bool drain_is_over(void);
/* Serves again, unless it is too late. Returns 0 or a negative errno. */
int drain_revoke(void);

#endif
