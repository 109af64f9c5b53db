/* The descriptors that acceld waits on. */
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
/* Closes the descriptor too. */
void loop_remove(struct watch *watch);
/* Returns the descriptor, still open. */
int loop_forget(struct watch *watch);
/* For a listening socket. */
void loop_pause(struct watch *watch, bool paused);

/* Waits up to @timeout, which may be NEVER. loop_dispatch() then runs the handlers. */
void loop_wait(uint64_t timeout);
void loop_dispatch(void);

#endif
