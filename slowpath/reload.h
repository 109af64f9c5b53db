/* Puts the settings that can change into effect: at the start, and again on each SIGHUP. */
#ifndef ACCEL_RELOAD_H
#define ACCEL_RELOAD_H

#include "slowpath/daemon.h"

/* Call it first. A SIGHUP then waits for the event loop, and does not end the process. */
void reload_defer(void);

/* Needs the loop and the stack. Returns false when it has logged a failure. */
bool reload_start(struct acceld *acceld);

#endif
