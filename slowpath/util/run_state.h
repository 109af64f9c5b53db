/* Whether acceld is stopping. The objects that can stop it, or must know, share one of these. */
#ifndef ACCEL_RUN_STATE_H
#define ACCEL_RUN_STATE_H

#include <stdbool.h>

struct run_state {
	bool stopping; /* the event loop drains the connections, and then ends */
	bool failed;   /* the exit status is a failure */
};

static inline void stop_with_failure(struct run_state *state)
{
	state->stopping = state->failed = true;
}

#endif
