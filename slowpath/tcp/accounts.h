/*
 * Accounts for the connections, memory and bandwidth that each user's programs have taken, and
 * applies the limits of limits.h. Every figure comes from the daemons or the kernel, never from an
 * arena. Like the rest of the stack, this does no I/O.
 */
#ifndef ACCEL_ACCOUNTS_H
#define ACCEL_ACCOUNTS_H

#include "common/daemons/counters.h"
#include "slowpath/tcp/limits.h"
#include "slowpath/util/id_alloc.h"
#include "slowpath/util/timer.h"

/* How often the memory of a user with a memory limit is measured. */
#define MEMORY_INTERVAL (50 * MILLISECOND)

/* The smallest cap on a stream's buffer, however short of memory its user is. */
#define LEAST_BUFFER_CAP (16 * KIB)

/* Slots in the table of fingerprints of the SYNs that a limit has left to the kernel. */
#define DECLINED_SYNS 4096u

struct accounts {
	const struct limits *limits; /* NULL for none */
	/* Indexes of shm->quotas; each belongs to a struct account. */
	struct id_alloc quotas;
	struct timer timer;
	uint32_t declined[DECLINED_SYNS];
};

struct account;
struct conn;
struct program;
struct route;
struct segment;
struct stack;
struct tuple;

/* Applies new limits, also to open connections. @limits must stay unchanged until the next call. */
void accounts_set_limits(struct stack *stack, const struct limits *limits);
/* Handles accounts.timer: measures the memory of each user who has a limit on it. */
void accounts_review(struct stack *stack);

/*
 * Adds @program to the account of program->user. Returns false for lack of memory. A program that
 * never joins has no limits.
 */
bool account_join(struct stack *stack, struct program *program);
void account_leave(struct program *program);

/* Keeps the account of @user, who may have no program, for direct connections. May return NULL. */
struct account *account_hold(struct stack *stack, uid_t user);
void account_release(struct account *account);
/* Whether the user has a limit on bandwidth, which nothing could enforce on rings. */
bool account_is_rationed(const struct account *account);
/*
 * The counter of the limit that refuses @ends more ends of direct connections, each with @bytes of
 * rings. STAT_COUNT if none does.
 */
enum stat_id account_refusal_of_direct(struct account *account, uint32_t ends, uint64_t bytes);
/* Counts such ends against the user, or takes them off if @ends is negative. */
void account_add_direct(struct account *account, int ends, uint64_t bytes);

/* The counter of the limit that refuses one more connection of the fast path, or STAT_COUNT. */
enum stat_id account_refusal_of_connection(const struct account *account);

/*
 * Each account_admits function says whether the user's limits allow one more program or connection.
 * If not, it counts the refusal, and the caller leaves the socket to the kernel.
 */
bool account_admits_program(struct stack *stack, uid_t user);
bool account_admits_connection(struct stack *stack, struct program *program);
bool account_admits_syn(struct stack *stack, struct program *program, const struct segment *syn,
			bool needs_cookie);

bool account_has_room_for_spare(const struct program *program);
/*
 * Whether the user may take @bytes that trimming could not get back, such as a pool file. That must
 * leave the user at or below half of the limit.
 */
bool account_has_room_for_memory(const struct program *program, uint64_t bytes);

/*
 * A connection counts against its user from before its first segment until neither the network nor
 * the program needs its endpoint.
 */
void account_add_conn(struct conn *conn, const struct program *program);
void account_remove_conn(struct conn *conn);

/* Sets the flags and the bandwidth state by which the fast path enforces the limits on a flow. */
void account_limit_flow(const struct conn *conn);

#endif
