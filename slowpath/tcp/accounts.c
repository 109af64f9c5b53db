#include "slowpath/tcp/accounts.h"

#include <stdlib.h>

#include "slowpath/tcp/conn.h"

/*
 * A bandwidth limit cannot hold back the receive window that a handshake offers. When the user's
 * queue of booked bytes is longer than this time, a new connection gets the smallest window and is
 * not charged for it. Otherwise a stream of short connections could put the user in debt for hours.
 */
#define LONG_BACKLOG SECOND

/* What all programs of one user have taken. `id` indexes shm->quotas. */
struct account {
	struct stack *stack;
	uid_t user;
	uint32_t id;
	struct list programs;
	uint32_t holds; /* one for each program, and each other account_hold() */
	uint64_t limits[LIMIT_KINDS];
	uint32_t connections;
	uint64_t ring_memory; /* of its direct connections */
	uint64_t memory;      /* as last measured; 0 with no limit */
	bool over_memory;
	bool changed; /* a limit has changed in a way that the user's flows must be told of */
};

#define for_each_account(account, stack)                                \
	for (struct account *account = next_account(stack, 0); account; \
	     account = next_account(stack, account->id))

static struct account *next_account(const struct stack *stack, uint32_t after)
{
	const struct id_alloc *ids = &stack->accounts.quotas;
	struct account *account = NULL;

	while (!account && after < ids->highest)
		account = id_owner(ids, ++after);
	return account;
}

static struct account *find_account(const struct stack *stack, uid_t user)
{
	for_each_account(account, stack) {
		if (account->user == user)
			return account;
	}
	return NULL;
}

static struct quota *quota_of(const struct account *account)
{
	return &account->stack->shm->quotas[account->id];
}

static bool has_limit(const struct account *account, enum limit_kind kind)
{
	return account && account->limits[kind] != NO_LIMIT;
}

static bool is_short_of_memory(const struct account *account)
{
	return account->memory > account->limits[LIMIT_MEMORY] / 2;
}

/* Copies the user's limits into each of its arenas, so that the shim can keep within them. */
static void advise(const struct account *account)
{
	list_for_each(program, &account->programs, struct program, account_link) {
		struct advice *advice = &program->arena->advice;

		store_relaxed(&advice->buffer_cap, load_relaxed(&quota_of(account)->buffer_cap));
		store_relaxed(&advice->short_of_memory, is_short_of_memory(account));
	}
}

/*
 * Divides the memory left under the user's limit among both streams of every connection, as a cap
 * on each stream. Returns whether the cap has changed.
 */
static bool cap_buffers(const struct account *account)
{
	uint64_t limit = account->limits[LIMIT_MEMORY];
	uint64_t share =
		(limit - min_of(account->memory, limit)) / 2 / max_of(account->connections, 2u);
	uint32_t cap = has_limit(account, LIMIT_MEMORY) ? LEAST_BUFFER_CAP : 0;

	/* The cap is a power of two, so that it seldom changes. */
	while (cap && cap < STREAM_MAX && 2 * (uint64_t)cap <= share)
		cap *= 2;
	return atomic_exchange(&quota_of(account)->buffer_cap, cap) != cap;
}

static void measure(struct account *account)
{
	account->memory = 0;
	if (!has_limit(account, LIMIT_MEMORY))
		return;
	account->memory = account->ring_memory;
	list_for_each(program, &account->programs, struct program, account_link)
		account->memory += account->stack->io->memory_of(program);
}

/* Measures the user's memory, frees what it can if that is short, and sets the buffer cap. */
static void review(struct account *account)
{
	struct stack *stack = account->stack;
	struct timer *timer = &stack->accounts.timer;
	bool freed = false, over;

	measure(account);
	if (is_short_of_memory(account)) {
		list_for_each(program, &account->programs, struct program, account_link)
			freed |= trim_squeeze(stack, program);
	}
	if (freed)
		measure(account);
	over = account->memory >= account->limits[LIMIT_MEMORY];
	stat_add(stack->stats, users_over_memory, over - account->over_memory);
	account->over_memory = over;
	cap_buffers(account);
	advise(account);
	if (has_limit(account, LIMIT_MEMORY) && !timer->place)
		timer_set(&stack->timers, timer, stack->now + MEMORY_INTERVAL);
}

void accounts_review(struct stack *stack)
{
	for_each_account(account, stack) {
		if (has_limit(account, LIMIT_MEMORY))
			review(account);
	}
}

static void take_limits(struct account *account)
{
	const struct limits *limits = account->stack->accounts.limits;
	bool was_capped = has_limit(account, LIMIT_MEMORY);
	struct quota *quota = quota_of(account);
	uint64_t rate;

	for (int kind = 0; kind < LIMIT_KINDS; kind++)
		account->limits[kind] = limits ? limits_get(limits, account->user, kind) : NO_LIMIT;
	rate = has_limit(account, LIMIT_BANDWIDTH) ? account->limits[LIMIT_BANDWIDTH] : 0;
	account->changed = atomic_exchange(&quota->rate, rate) != rate ||
			   was_capped != has_limit(account, LIMIT_MEMORY);
	if (account->changed) {
		store_relaxed(&quota->paid_at[SENDING], 0);
		store_relaxed(&quota->paid_at[RECEIVING], 0);
	}
	review(account);
}

void account_limit_flow(const struct conn *conn)
{
	const struct account *account = conn->account;
	struct flow *flow = conn->flow;
	uint64_t backlog;

	assert_locked(&conn->flow->lock);
	flow->flags &= ~(FLOW_RATE_LIMITED | FLOW_CAPPED);
	flow->flags |= (has_limit(account, LIMIT_BANDWIDTH) ? FLOW_RATE_LIMITED : 0) |
		       (has_limit(account, LIMIT_MEMORY) ? FLOW_CAPPED : 0);
	flow->tx_booked = 0;
	flow->tx_due = 0;
	if (!flow_has(flow, FLOW_RATE_LIMITED))
		return;
	backlog = quota_backlog(quota_of(account), RECEIVING, account->stack->now);
	flow->rx_due = backlog ? account->stack->now + backlog : 0;
	flow->rx_booked_to = backlog > LONG_BACKLOG ? flow->rcv_edge : flow->rcv_nxt;
	flow->rx_allowed_to = flow->rcv_edge;
}

void accounts_set_limits(struct stack *stack, const struct limits *limits)
{
	stack->accounts.limits = limits;
	timer_set(&stack->timers, &stack->accounts.timer, NEVER);
	for_each_account(account, stack)
		take_limits(account);
	for (uint32_t id = 1; id <= stack->flows.highest; id++) {
		struct conn *conn = id_owner(&stack->flows, id);

		if (!conn || !conn->account || !conn->account->changed)
			continue;
		flow_lock(conn->flow, LOCK_SLOW);
		account_limit_flow(conn);
		flow_unlock(conn->flow);
		flow_kick(stack, conn->flow);
	}
}

static struct account *new_account(struct stack *stack, uid_t user)
{
	struct account *account = malloc(sizeof(*account));

	if (!account)
		return NULL;
	stack->accounts.quotas.limit = MAX_PROGRAMS;
	*account = (struct account){ stack, user, id_take(&stack->accounts.quotas, account) };
	if (!account->id) {
		free(account);
		return NULL;
	}
	list_init(&account->programs);
	take_limits(account);
	return account;
}

struct account *account_hold(struct stack *stack, uid_t user)
{
	struct account *account = find_account(stack, user) ?: new_account(stack, user);

	if (account)
		account->holds++;
	return account;
}

void account_release(struct account *account)
{
	struct stack *stack = account->stack;

	if (--account->holds)
		return;
	stat_add(stack->stats, users_over_memory, -(int)account->over_memory);
	memset(quota_of(account), 0, sizeof(struct quota));
	id_return(&stack->accounts.quotas, account->id);
	free(account);
}

bool account_join(struct stack *stack, struct program *program)
{
	struct account *account = account_hold(stack, program->user);

	if (!account)
		return false;
	program->account = account;
	program->rx_allocator->quota = account->id;
	list_append(&account->programs, &program->account_link);
	review(account);
	return true;
}

void account_leave(struct program *program)
{
	struct account *account = program->account;

	if (!account)
		return;
	program->account = NULL;
	list_remove(&program->account_link);
	account_release(account);
}

static bool has_room(const struct account *account, uint32_t more)
{
	return !account || (!account->over_memory &&
			    account->connections + more <= account->limits[LIMIT_CONNECTIONS]);
}

enum stat_id account_refusal_of_connection(const struct account *account)
{
	if (has_room(account, 1))
		return STAT_COUNT;
	return account->over_memory ? STAT_kernel_user_memory : STAT_kernel_user_connections;
}

bool account_admits_connection(struct stack *stack, struct program *program)
{
	enum stat_id refusal = account_refusal_of_connection(program->account);

	if (refusal != STAT_COUNT)
		program_add(stack, program, refusal, 1);
	return refusal == STAT_COUNT;
}

bool account_admits_program(struct stack *stack, uid_t user)
{
	const struct account *account = find_account(stack, user);
	bool over = account && account->over_memory;

	stat_add(stack->stats, kernel_user_memory, over);
	return !over;
}

bool account_admits_syn(struct stack *stack, struct program *program, const struct segment *syn,
			bool needs_cookie)
{
	/* The fingerprint is never 0, which means an unused slot. */
	uint32_t hash = tuple_hash(stack->shm, &syn->tuple), fingerprint = (syn->seq + hash) ?: 1;
	uint32_t *declined = &stack->accounts.declined[hash % DECLINED_SYNS];

	/*
	 * This SYN was left to the kernel before, which may have answered it. If we took the
	 * retransmission, we would reset a peer that goes on with the kernel's handshake.
	 */
	if (*declined == fingerprint)
		return false;
	/*
	 * SYN cookies keep no state, so any number of them could turn into connections. Under a
	 * limit on connections the kernel therefore sends them.
	 */
	if (needs_cookie && has_limit(program->account, LIMIT_CONNECTIONS))
		program_count(stack, program, kernel_user_connections, 1);
	else if (account_admits_connection(stack, program))
		return true;
	*declined = fingerprint;
	return false;
}

/* Spares must not take the last places from connections that are really wanted. */
bool account_has_room_for_spare(const struct program *program)
{
	return has_room(program->account, 1 + MAX_SPARES);
}

static bool has_room_for_memory(struct account *account, uint64_t bytes)
{
	if (!has_limit(account, LIMIT_MEMORY))
		return true;
	measure(account);
	return account->memory + bytes <= account->limits[LIMIT_MEMORY] / 2;
}

bool account_has_room_for_memory(const struct program *program, uint64_t bytes)
{
	return has_room_for_memory(program->account, bytes);
}

bool account_is_rationed(const struct account *account)
{
	return has_limit(account, LIMIT_BANDWIDTH);
}

enum stat_id account_refusal_of_direct(struct account *account, uint32_t ends, uint64_t bytes)
{
	if (account->connections + ends > account->limits[LIMIT_CONNECTIONS])
		return STAT_kernel_user_connections;
	return has_room_for_memory(account, ends * bytes) ? STAT_COUNT : STAT_kernel_user_memory;
}

void account_add_direct(struct account *account, int ends, uint64_t bytes)
{
	account->connections += ends;
	account->ring_memory += ends * bytes;
}

void account_add_conn(struct conn *conn, const struct program *program)
{
	struct account *account = program->account;
	uint32_t window = UINT16_MAX;

	if (!account)
		return;
	conn->account = account;
	account->connections++;
	if (has_limit(account, LIMIT_MEMORY)) {
		if (cap_buffers(account))
			advise(account);
		window = min_of(window, load_relaxed(&quota_of(account)->buffer_cap));
	}
	if (has_limit(account, LIMIT_BANDWIDTH)) {
		struct quota *quota = quota_of(account);
		uint64_t now = account->stack->now;

		window = quota_backlog(quota, RECEIVING, now) > LONG_BACKLOG
				 ? LEAST_GRANT
				 : min_of(window, quota_window_grant(quota, 0, now));
	}
	conn->first_window = (uint16_t)window;
}

void account_remove_conn(struct conn *conn)
{
	if (conn->account)
		conn->account->connections--;
	conn->account = NULL;
}
