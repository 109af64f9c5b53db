/*
 * The objects that make up acceld. Only the files of this folder see them all. Each object is given
 * pointers to the others that it needs.
 */
#ifndef ACCEL_DAEMON_H
#define ACCEL_DAEMON_H

#include "slowpath/control/server.h"
#include "slowpath/options.h"

struct acceld {
	struct options options;
	struct run_state run_state;
	struct stack stack;
	struct netns netns;
	struct netdev netdev;
	struct fd_quota fd_quota;
	struct admission admission;
	struct placer placer;
	struct supervisor supervisor;
	struct broker broker;
	struct server server;
	struct watch stop_signals, reload_signal;
};

/* Points the objects at one another, and opens nothing. @acceld is zeroed, but for its options. */
void acceld_init(struct acceld *acceld);

/* io.c: the callbacks of a stack that lies in a struct acceld. */
extern const struct stack_io acceld_io;
admission_fn acceld_admission;

#endif
