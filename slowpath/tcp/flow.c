/* Gives flows to the fast path, and takes them back. */
#include "slowpath/tcp/conn.h"

/* Linux's smallest buffer sizes. */
#define SMALLEST_RECEIVE_BUFFER 2304u
#define SMALLEST_SEND_BUFFER 4608u

uint32_t receive_buffer_of(const struct conn *conn)
{
	const struct tcp_settings *settings = &conn->owner.settings;
	uint32_t size = settings->receive_buffer ?: conn->default_receive_buffer;

	/* The window must be able to reach SO_RCVLOWAT. */
	return clamp(max_of(size, 2 * settings->receive_low_water), SMALLEST_RECEIVE_BUFFER,
		     LARGEST_BUFFER);
}

/*
 * Linux grows a send buffer from tcp_wmem's default towards its maximum, as the congestion window
 * grows. A program that writes before it reads may depend on any size that Linux would have
 * reached, and unused room costs no memory here, so a connection starts with the largest.
 */
static uint32_t send_buffer_of(const struct sysctls *sysctls)
{
	return clamp(max_of(sysctls->tcp_wmem[BUFFER_DEFAULT], sysctls->tcp_wmem[BUFFER_MAX]),
		     SMALLEST_SEND_BUFFER, STREAM_MAX);
}

uint32_t first_window_of(const struct conn *conn)
{
	uint32_t window = min_of(receive_buffer_of(conn), (uint32_t)conn->first_window);
	uint32_t segments = conn->metrics.initrwnd;

	return segments ? min_of(window, segments * advertised_mss_of(conn)) : window;
}

uint8_t tos_of(const struct conn *conn)
{
	const struct tcp_settings *settings = &conn->owner.settings;

	return (uint8_t)(address_is_v4(&conn->tuple.remote) ? settings->tos
							    : settings->traffic_class);
}

void flow_kick(struct stack *stack, const struct flow *flow)
{
	bitset_add(&stack->shm->kicks, flow_id(stack->shm, flow));
	stack->fast_path_needed = true;
}

void flow_request(struct stack *stack, struct flow *flow, uint64_t flags)
{
	flow_lock(flow, LOCK_SLOW);
	flow->flags |= flags;
	flow_unlock(flow);
	flow_kick(stack, flow);
}

static void choose_algorithm(const struct stack *stack, struct conn *conn, struct flow *flow)
{
	const struct cc_algorithm *algorithm = algorithm_of(stack, conn);

	if (algorithm->needs_ecn && !conn->ecn)
		algorithm = &cc_cubic;
	if (algorithm == conn->algorithm)
		return;
	conn->algorithm = algorithm;
	flow->flags &= ~(FLOW_PACED | FLOW_REPORTING | FLOW_REPORT | FLOW_WANTS_WINDOW | FLOW_ECT);
	flow->flags |= algorithm->needs_ecn ? FLOW_ECT : 0;
	algorithm->start(&conn->cc, flow, stack->now);
	store_relaxed(&owner_endpoint(&conn->owner)->congestion, algorithm->id);
}

static void apply_settings(const struct stack *stack, struct conn *conn, struct flow *flow)
{
	const struct tcp_settings *settings = &conn->owner.settings;

	flow->ttl = ttl_of(stack, conn);
	flow->tos = tos_of(conn);
	choose_algorithm(stack, conn, flow);
	flow->flags |= settings->receive_buffer ? FLOW_FIXED_BUFFER : 0;
	if (settings->receive_buffer || receive_buffer_of(conn) > flow->rcv_buffer)
		flow->rcv_buffer = receive_buffer_of(conn);
	store_relaxed(&owner_endpoint(&conn->owner)->receive_buffer, flow->rcv_buffer);
}

void flow_apply_settings(struct stack *stack, struct conn *conn)
{
	uint32_t before;

	flow_lock(conn->flow, LOCK_SLOW);
	before = conn->flow->rcv_buffer;
	apply_settings(stack, conn, conn->flow);
	if (conn->flow->rcv_buffer > before)
		flow_kick(stack, conn->flow);
	flow_unlock(conn->flow);
}

static void fill_flow(struct stack *stack, struct conn *conn, struct flow *flow)
{
	bool timestamps = conn->options & OPTION_TIMESTAMP, scaled = conn->options & OPTION_SCALE;

	/*
	 * Clear all but the lock and hash_next. A lookup in the fast path may still be passing
	 * through this flow.
	 */
	memset(&flow->local_low, 0, sizeof(*flow) - offsetof(struct flow, local_low));
	flow->flags = (timestamps ? FLOW_TIMESTAMPS : 0) |
		      (conn->options & OPTION_SACK ? FLOW_SACK : 0) | (conn->ecn ? FLOW_ECN : 0) |
		      (address_is_v4(&conn->tuple.remote) ? 0 : FLOW_V6);
	flow->local = conn->tuple.local;
	flow->remote = conn->tuple.remote;
	flow->snd_scale = scaled ? conn->snd_scale : 0;
	flow->rcv_scale = scaled ? conn->rcv_scale : 0;
	flow->local_low = conn->tuple.local.words[3];
	flow->remote_low = conn->tuple.remote.words[3];
	flow->local_port = conn->tuple.local_port;
	flow->remote_port = conn->tuple.remote_port;
	flow->peer_mac = conn->peer_mac;
	flow->interface = conn->interface;
	flow->mss = path_segment_size(stack, conn);
	flow->program = (uint16_t)conn->owner.program->index;
	flow->endpoint = conn->owner.endpoint;
	flow->ts_recent = conn->ts_recent;
	flow->ts_recent_at = paws_clock(stack->now);
	flow->ts_tick = (uint8_t)flow->ts_recent_at;
	flow->ts_offset = conn->ts_offset;

	flow->rcv_nxt = flow->rcv_acked = flow->grown_at = conn->rcv_nxt;
	flow->rcv_buffer = receive_buffer_of(conn);
	flow->rcv_edge = conn->rcv_nxt + first_window_of(conn);
	flow->snd_una = flow->snd_nxt = flow->snd_end = conn->snd_nxt;
	flow->snd_wnd = conn->snd_wnd;
	flow->snd_wl1 = conn->rcv_nxt;
	flow->timer_start = flow->quiet_since = flow->grown_time = (uint32_t)stack->now;
	flow->min_rtt_renewed_at = (uint32_t)stack->now;
	flow->tuning = tuning_of(stack, conn);
	flow->cwnd = (uint32_t)flow->tuning.initial_window * flow->mss;
	flow->ssthresh = STREAM_MAX;
	conn->algorithm = NULL;
	apply_settings(stack, conn, flow);
	account_limit_flow(conn);
}

/*
 * Tells the fast path how far receive buffers may grow. All flows share the limit, so open
 * connections follow a change of the sysctls too.
 */
static void publish_receive_buffer_max(struct stack *stack)
{
	uint32_t most = stack->sysctls.tcp_moderate_rcvbuf
				? min_of(stack->sysctls.tcp_rmem[BUFFER_MAX], LARGEST_BUFFER)
				: 0;

	if (load_relaxed(&stack->shm->receive_buffer_max) != most)
		store_relaxed(&stack->shm->receive_buffer_max, most);
}

bool flow_create(struct stack *stack, struct conn *conn)
{
	struct endpoint *endpoint = owner_endpoint(&conn->owner);
	uint32_t id = id_take(&stack->flows, conn);

	if (!id)
		return false;
	conn->flow = &stack->shm->flows[id];
	flow_lock(conn->flow, LOCK_SLOW);
	fill_flow(stack, conn, conn->flow);
	flow_unlock(conn->flow);

	store_relaxed(&endpoint->rx.written, conn->rcv_nxt);
	store_relaxed(&endpoint->rx_consumed, conn->rcv_nxt);
	store_relaxed(&endpoint->tx.written, conn->snd_nxt);
	store_relaxed(&endpoint->tx_consumed, conn->snd_nxt);
	store_relaxed(&endpoint->tx_sent, conn->snd_nxt);
	store_relaxed(&endpoint->tx_pushed, conn->snd_nxt);
	store_relaxed(&endpoint->send_buffer, send_buffer_of(&stack->sysctls));
	store_relaxed(&endpoint->received_at_ms, (uint32_t)(stack->now / MILLISECOND));
	store_relaxed(&endpoint->acked_at_ms, (uint32_t)(stack->now / MILLISECOND));
	publish_receive_buffer_max(stack);
	return true;
}

bool flow_put_unread(struct stack *stack, struct conn *conn, const uint8_t *bytes, uint32_t length)
{
	struct program *program = conn->owner.program;
	struct endpoint *endpoint = owner_endpoint(&conn->owner);
	struct rx_chunk *chunks = program->rx_allocator->chunks;
	struct chunk_store *store = &program->arena->store;
	struct flow *flow = conn->flow;
	uint32_t start = flow->rcv_nxt - length, done = 0;

	while (done < length) {
		uint32_t rest = length - done;
		uint32_t id =
			rx_allocator_take(program->rx_allocator, program->arena, rest > SMALL_CHUNK,
					  flow_id(stack->shm, flow), LOCK_SLOW);

		if (!id)
			return false;
		chunks[id].start = start + done;
		chunk_describe(store, id, start + done);
		memcpy(store->bytes + chunk_offset(id), bytes + done,
		       min_of(rest, chunk_capacity(id)));
		done += min_of(rest, chunk_capacity(id));
		if (flow->rx_tail) {
			chunks[flow->rx_tail].next = id;
			store_relaxed(&store->chunks[flow->rx_tail].next, id);
		} else {
			flow->rx_head = id;
			stream_restart(&endpoint->rx, id);
		}
		flow->rx_tail = id;
	}
	flow->grown_at = start;
	store_relaxed(&endpoint->rx_consumed, start);
	/* A write to a truncated pool file goes to blank memory (pool_guard.h). */
	return !load_relaxed(&program->rx_allocator->pool_file_lost) ||
	       flow->rx_head < FIRST_PERSISTENT;
}

void flow_activate(struct stack *stack, struct conn *conn)
{
	struct flow *flow = conn->flow;
	_Atomic uint32_t *bucket = flow_bucket(stack->shm, &conn->tuple);
	uint32_t id = flow_id(stack->shm, flow);

	conn->state = CONN_ESTABLISHED;
	conn->retries = 0;
	conn->una_seen = conn->snd_nxt;
	conn->rcv_seen = conn->rcv_nxt;
	conn->heard_at = stack->now;
	store_relaxed(&stack->shm->homes[id], tuple_home(stack->shm, &conn->tuple));
	flow_lock(flow, LOCK_SLOW);
	flow->flags |= FLOW_ACTIVE | (conn->awaiting_data ? FLOW_AWAITED : 0);
	flow_unlock(flow);
	store_release(&conn->owner.program->rx_allocator->flow_of[conn->owner.endpoint], id);
	store_relaxed(&flow->hash_next, load_relaxed(bucket));
	/* Pairs with the acquire in the fast path's lookup. */
	store_release(bucket, id);
	program_count(stack, conn->owner.program, connections_opened, 1);
	conn->owner.program->stats[STAT_connections]++;
	conn->counted = true;
	conn_review(stack, conn);
}

static void unhash(struct daemon_shm *shm, const struct conn *conn)
{
	_Atomic uint32_t *link = flow_bucket(shm, &conn->tuple);
	uint32_t id = flow_id(shm, conn->flow), at;

	while ((at = load_relaxed(link) % MAX_FLOWS) && at != id)
		link = &shm->flows[at].hash_next;
	if (at)
		store_release(link, load_relaxed(&conn->flow->hash_next));
}

void flow_deactivate(struct stack *stack, struct conn *conn)
{
	struct flow *flow = conn->flow;

	if (!conn_is_synchronized(conn))
		return;
	conn->owner.program->stats[STAT_connections] -= conn->counted;
	conn->counted = false;
	flow_lock(flow, LOCK_SLOW);
	flow->flags &= ~FLOW_ACTIVE;
	conn->snd_nxt = flow_wire_seq(flow);
	conn->rcv_nxt = flow_wire_ack(flow);
	conn->ts_recent = flow->ts_recent;
	conn->ts_recent_at = flow->ts_recent_at;
	flow_unlock(flow);
	unhash(stack->shm, conn);
}

/* nxt_chunk runs ahead of snd_nxt while a segment is being built, so find it again. */
static void mend_sending(struct flow *flow, struct chunk_store *store)
{
	uint32_t one = 1;

	flow->nxt_chunk = flow->una_chunk;
	if (flow->snd_nxt != flow->snd_una)
		stream_seek(store, &flow->nxt_chunk, flow->snd_nxt - 1, &one);
}

void flow_mend(struct conn *conn)
{
	struct endpoint *endpoint = owner_endpoint(&conn->owner);
	struct flow *flow = conn->flow;

	if (!flow_has(flow, FLOW_ACTIVE))
		return;
	mend_sending(flow, &conn->owner.program->arena->store);
	/* The fast path updates the flow before the endpoint, so bring the endpoint up to date. */
	store_release(&endpoint->tx_consumed, flow->snd_una);
	store_release(&endpoint->rx.written, flow->rcv_nxt);
	atomic_fetch_or(&endpoint->status,
			(flow_has(flow, FLOW_FIN_RECEIVED) ? STATUS_PEER_FIN : 0) |
				(flow_has(flow, FLOW_FIN_ACKED) ? STATUS_FIN_ACKED : 0));
	/*
	 * A fast path that died with the flow locked may have cleared a writer's request for space
	 * without granting it.
	 */
	if (load_relaxed(&flow->lock.owner))
		atomic_fetch_add(&endpoint->space_grants, 1);
}

void flow_destroy(struct stack *stack, struct conn *conn)
{
	struct rx_allocator *rx_allocator = conn->owner.program->rx_allocator;

	if (!conn->flow)
		return;
	store_relaxed(&rx_allocator->flow_of[conn->owner.endpoint], 0);
	rx_allocator_free(rx_allocator, conn->owner.program->arena, conn->flow->rx_head, 0,
			  LOCK_SLOW);
	id_return(&stack->flows, flow_id(stack->shm, conn->flow));
	conn->flow = NULL;
	if (!ids_in_use(&stack->flows))
		timer_set(&stack->timers, &stack->rto_scan_timer, NEVER);
}
