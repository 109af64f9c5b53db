/*
 * TIME_WAIT. Each connection in it has a small record, in a table of its own, so that a burst of
 * short connections leaves little memory behind and pins no pages of the heap.
 *
 * The struct conn stays in the table of connections only until its program has closed it. Then the
 * record takes over its steering, its port and its place in the counter `connections`.
 */
#ifndef ACCEL_TIME_WAIT_H
#define ACCEL_TIME_WAIT_H

#include "common/daemons/shm.h"
#include "slowpath/util/list.h"
#include "slowpath/util/timer.h"

/* A full table takes 3.6 MiB. */
#define MAX_TIME_WAIT 32768u

struct conn;
struct stack;
struct time_wait;

struct time_wait_table {
	struct time_wait_memory *memory;
	/* Oldest first; [true] has the records that hold a placeholder socket. */
	struct list by_age[2];
	struct list unused;
	uint32_t touched; /* the records from this index on have never been used */
	struct timer timer;
};

bool time_wait_init(struct time_wait_table *table);
void time_wait_free(struct time_wait_table *table);
struct time_wait *time_wait_find(struct stack *stack, const struct tuple *tuple);

/* Ends the oldest TIME_WAIT if the table is full. Returns false if tcp_max_tw_buckets is zero. */
bool time_wait_make_room(struct stack *stack);
/* Makes the record for @conn, whose flow has been deactivated. There must be room. */
void time_wait_add(struct stack *stack, const struct conn *conn);
/* Moves the port of @conn to its record. The caller then frees @conn. */
void time_wait_take_over(struct stack *stack, const struct conn *conn);
/* Removes the record of @conn, which is leaving the network. */
void time_wait_remove(struct stack *stack, const struct conn *conn);

/* Ends TIME_WAIT, for the struct conn too if there still is one. */
void time_wait_end(struct stack *stack, struct time_wait *record);
/* Ends each TIME_WAIT whose time is up at @now. */
void time_wait_expire(struct stack *stack, uint64_t now);
/* Returns true when the segment belongs to a new connection. This may end @record. */
bool time_wait_input(struct stack *stack, struct time_wait *record, const struct segment *segment);

#endif
