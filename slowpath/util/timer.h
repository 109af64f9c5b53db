/* Deadlines in a binary heap. */
#ifndef ACCEL_TIMER_H
#define ACCEL_TIMER_H

#include "common/base/base.h"

struct timer {
	uint64_t at;
	uint32_t place; /* in the heap, from 1; 0 while it is not set */
};

/* @heap has one more entry than there can be timers, so setting a timer never fails. */
struct timers {
	struct timer **heap;
	uint32_t count;
};

/* A deadline of NEVER cancels. */
void timer_set(struct timers *timers, struct timer *timer, uint64_t at);
uint64_t timers_next(const struct timers *timers);
/* Removes and returns a timer that is due, or NULL. */
struct timer *timers_expire(struct timers *timers, uint64_t now);

#endif
