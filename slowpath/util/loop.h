/* acceld's event loop: the descriptors that it waits on, and their handlers. */
#ifndef ACCEL_LOOP_H
#define ACCEL_LOOP_H

#include "common/base/base.h"

/* A handler may end its own watch, and no other. */
struct watch {
	int fd;
	bool paused;
	void (*on_readable)(struct watch *watch);
};

bool loop_init(void);
bool loop_add(struct watch *watch, int fd, void (*on_readable)(struct watch *watch));
/* Ends the watch, and closes its descriptor. */
void loop_remove(struct watch *watch);
/* Ends the watch, and returns its descriptor, still open. */
int loop_forget(struct watch *watch);
/* Stops or resumes reporting a listening socket as readable. */
void loop_pause(struct watch *watch, bool paused);

/* Waits up to @timeout, which may be NEVER. loop_dispatch() then runs the handlers. */
void loop_wait(uint64_t timeout);
void loop_dispatch(void);

#endif
