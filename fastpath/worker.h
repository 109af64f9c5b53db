/* One fast-path thread: the engine, joined to a port, to acceld and to the scheduler. */
#ifndef ACCEL_WORKER_H
#define ACCEL_WORKER_H

#include "common/patience.h"
#include "fastpath/port/port.h"
#include "fastpath/turns.h"

struct worker {
	struct engine engine;
	struct port port;
	bool has_port;
	bool stopping;
	int events; /* an epoll set: the link to acceld, and the doorbells that wake us */
	int slow_doorbell;
	uint64_t next_event_check;

	struct patience patience;
	struct turns turns;
	bool idle, spinning;
	uint64_t idle_since, spin_until;
};

static inline struct worker *worker_of(struct engine *engine)
{
	return container_of(engine, struct worker, engine);
}

/* link.c */

/* Reads acceld's first message, and maps the core. @devargs is empty when there is no port. */
struct core *link_start(struct worker *worker, char devargs[LINK_TEXT_MAX]);
void link_report(enum link_op op, const char *text);
void link_catch_up(struct engine *engine);
/* Finds out who has rung. */
void link_check_events(struct worker *worker);
void link_wake_program(struct engine *engine, uint32_t program, uint32_t channel,
		       enum channel_sleep how);
void link_wake_slow_path(struct engine *engine);

/* idle.c */

/* Whether the core is shared with a program that gives it back when yielded to. */
bool idle_takes_turns(const struct worker *worker);
/* One of the two follows each round. */
void idle_found_work(struct worker *worker);
void idle_wait(struct worker *worker);

#endif
