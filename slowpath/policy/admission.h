/*
 * accel bypasses the kernel's packet filters. So where there are any, it takes only the connections
 * that the operator has listed.
 */
#ifndef ACCEL_ADMISSION_H
#define ACCEL_ADMISSION_H

#include "slowpath/control/registry.h"

/* Sets the stack's gate. Until then everything is admitted. */
bool admission_start(void);

/* Call it before the process listens or connects. */
void admission_follow(struct client *client, bool listening);

/* The lists have changed. */
void admission_review(void);

/* Hands back the connections that are no longer admitted. Returns when to call it again. */
uint64_t admission_serve(uint64_t now);

#endif
