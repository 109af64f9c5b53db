/* Grants captures (common/abi/capture.h), and ends each with its reader's control connection. */
#ifndef ACCEL_CAPTURES_H
#define ACCEL_CAPTURES_H

#include "slowpath/control/registry.h"

/* Returns the area's descriptor, which stays ours, or a negative errno. */
int captures_begin(const struct client *reader);

/* Does nothing if it has none. */
void captures_end(const struct client *reader);

/* Tells a new fast path of each. */
void captures_resend(void);

#endif
