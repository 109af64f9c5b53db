/*
 * What each user's programs have taken, against the limits (limits.h). Every figure is the daemons'
 * or the kernel's, and none is read from an arena. Like the rest of the stack, this does no I/O.
 */
#ifndef ACCEL_ACCOUNTS_H
#define ACCEL_ACCOUNTS_H

#include "slowpath/tcp/limits.h"
#include "slowpath/util/id_alloc.h"
#include "slowpath/util/timer.h"

#define MEMORY_INTERVAL (50 * MILLISECOND)

/* What a stream may hold however short its user is of memory. */
#define LEAST_BUFFER_CAP (16 * KIB)

#define DECLINED_SYNS 4096u

struct accounts {
	const struct limits *limits; /* NULL for none */
	struct id_alloc quotas;	     /* owned by a struct account */
	struct timer timer;
	uint32_t declined[DECLINED_SYNS];
};

struct conn;
struct program;
struct route;
struct segment;
struct stack;
struct tuple;

/* Also for the connections that are open. @limits must stay as it is until the next call. */
void accounts_set_limits(struct stack *stack, const struct limits *limits);
/* On the timer: measures the users who have a limit on memory. */
void accounts_review(struct stack *stack);

/* Once program.user is set. Returns false for lack of memory. One that never joins has no limit. */
bool account_join(struct stack *stack, struct program *program);
void account_leave(struct program *program);

/* Each of these counts its refusal, after which the kernel serves. */
bool account_admits_program(struct stack *stack, uid_t user);
bool account_admits_connect(struct stack *stack, struct program *program, const struct tuple *tuple,
			    const struct route *route);
/* For the listener's end of a connection inside this host. */
bool account_admits_accept(struct stack *stack, struct program *program);
bool account_admits_syn(struct stack *stack, struct program *program, const struct segment *syn,
			bool needs_cookie);

bool account_has_room_for_spare(const struct program *program);
/* For memory that cannot be squeezed. It must not leave the user short. */
bool account_has_room_for_memory(const struct program *program, uint64_t bytes);

/* From before its first segment until neither the network nor the program needs its endpoint. */
void account_add_conn(struct conn *conn, const struct program *program);
void account_remove_conn(struct conn *conn);

/* For a new flow, which is locked. */
void account_mark_flow(const struct conn *conn);

#endif
