/* Giving memory back after a burst (trim.c), and making room in a full receive pool (relief.c). */
#ifndef ACCEL_SLOW_TRIM_H
#define ACCEL_SLOW_TRIM_H

#include "common/base/base.h"

struct stack;
struct program;
struct conn;

/* Two directions, each with small and large chunks. */
#define TRIMMED_POOLS 4u

/* What trimming keeps about one program. */
struct trimming {
	/* For each pool, the groups below this one have yet to be freed. */
	uint32_t next_group[TRIMMED_POOLS];
	/* The endpoints below this one have yet to be freed. */
	uint32_t next_endpoint;
	uint32_t frees_left; /* bounds the send chunks that one pass frees */
	/* Where relief.c has last sampled the chunks. */
	uint32_t relief_hand;
	bool reattached; /* endpoints that this acceld has never used may have send chunks */
};

/*
 * Call these two once in each TRIM_INTERVAL. They take the chunks back from idle connections, and
 * lower the warmth of all that is free. They return whether anything free still has pages.
 */
bool trim_age_program(struct stack *stack, struct program *program);
bool trim_age_flows(struct stack *stack);

/*
 * These free the pages of what has gone cold, and take the bytes off *@budget. They return false if
 * they have stopped because that was spent.
 */
bool trim_release_program(struct stack *stack, struct program *program, int64_t *budget);
bool trim_release_flows(struct stack *stack, int64_t *budget);

/*
 * For a user who is short of memory: frees the pages of every unused chunk at once. Returns whether
 * it freed any.
 */
bool trim_squeeze(struct stack *stack, struct program *program);

/* Frees the receive chunks of @conn if nothing will read them any more. */
void trim_receive_chunks(struct conn *conn);

/*
 * If a receive pool of @program is nearly full, hands one of the connections that fill it to the
 * kernel. Returns whether to call it again.
 */
bool relieve_receive_pools(struct stack *stack, struct program *program);

#endif
