#include "slowpath/util/timer.h"

static void put(struct timers *timers, uint32_t place, struct timer *timer)
{
	timers->heap[place] = timer;
	timer->place = place;
}

/* Sifts @timer up or down to its place in the heap, starting from the hole at @place. */
static void settle(struct timers *timers, uint32_t place, struct timer *timer)
{
	struct timer **heap = timers->heap;

	for (; place > 1 && heap[place / 2]->at > timer->at; place /= 2)
		put(timers, place, heap[place / 2]);
	for (uint32_t child; (child = 2 * place) <= timers->count; place = child) {
		if (child < timers->count && heap[child + 1]->at < heap[child]->at)
			child++;
		if (heap[child]->at >= timer->at)
			break;
		put(timers, place, heap[child]);
	}
	put(timers, place, timer);
}

void timer_set(struct timers *timers, struct timer *timer, uint64_t at)
{
	timer->at = at;
	if (at != NEVER) {
		settle(timers, timer->place ? timer->place : ++timers->count, timer);
	} else if (timer->place) {
		struct timer *last = timers->heap[timers->count--];

		if (last != timer)
			settle(timers, timer->place, last);
		timer->place = 0;
	}
}

uint64_t timers_next(const struct timers *timers)
{
	return timers->count ? timers->heap[1]->at : NEVER;
}

struct timer *timers_expire(struct timers *timers, uint64_t now)
{
	struct timer *timer;

	if (timers_next(timers) > now)
		return NULL;
	timer = timers->heap[1];
	timer_set(timers, timer, NEVER);
	return timer;
}
