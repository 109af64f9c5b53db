/*
 * The fast path's TCP functions, and the flow context that they share. A context lasts while the
 * fast path holds one flow's lock: for consecutive segments of that flow, or for one kick or timer.
 */
#ifndef ACCEL_FLOW_CTX_H
#define ACCEL_FLOW_CTX_H

#include "fastpath/engine/engine.h"
#include "fastpath/engine/tcp/scoreboard.h"

struct flow_ctx {
	struct engine *engine;
	struct flow *flow;
	struct arena *arena;
	struct endpoint *endpoint;
	struct rx_allocator *rx_allocator;
	uint32_t rx_consumed;		/* the endpoint's read position, read once and checked */
	const struct segment *accepted; /* the last segment that came in order */
	bool notify;			/* the program must be sent an event */
};

/* Adds to rx_bytes or tx_bytes, for the daemon and for the flow's program. */
#define flow_ctx_count(ctx, name, amount)                                         \
	do {                                                                      \
		_Atomic uint64_t *of_program =                                    \
			&(ctx)->rx_allocator->traffic[(ctx)->engine->index].name; \
		stat_add((ctx)->engine->stats, name, amount);                     \
		store_relaxed(of_program, load_relaxed(of_program) + (amount));   \
	} while (0)

static inline struct losses *flow_ctx_losses(const struct flow_ctx *ctx)
{
	return &ctx->engine->shm->losses[flow_id(ctx->engine->shm, ctx->flow)];
}

static inline struct scoreboard flow_ctx_scoreboard(const struct flow_ctx *ctx)
{
	return (struct scoreboard){ ctx->flow, flow_ctx_losses(ctx)->ranges,
				    (uint32_t)ctx->engine->now };
}

/* flow_ctx.c */

/*
 * Starts work on @flow, which the caller has locked. Returns false, and unlocks the flow, if it is
 * not active or its program's arena is missing or invalid.
 */
bool flow_ctx_begin(struct flow_ctx *ctx, struct engine *engine, struct flow *flow);
/* Notifies the program of what has changed, and unlocks the flow. */
void flow_ctx_end(struct flow_ctx *ctx);
/* Asks for the slow path's attention to the flow. engine_flush() wakes the slow path if need be. */
NOINLINE void flow_ctx_alert(struct flow_ctx *ctx, enum urgency urgency);
/* Stops serving the flow, and has the slow path reset it. */
COLD void flow_ctx_fail(struct flow_ctx *ctx, enum flow_flag why);
/* Serves the flow again in the next round. */
void flow_ctx_again(struct flow_ctx *ctx);
/*
 * Holds the flow's output until the receive queues are empty (see engine.behind), and serves it
 * then. Returns false if the output cannot wait.
 */
bool flow_ctx_hold(struct flow_ctx *ctx);
/*
 * Puts the flow on the delayed-ACK list, which is served within ACK_TICK. Returns false if the list
 * is full.
 */
bool flow_ctx_at_tick(struct flow_ctx *ctx);
/*
 * Queues the flow in the transmit backlog. It is served when the network device has room, after the
 * flows that were queued before it.
 */
void flow_ctx_join_tx_backlog(struct flow_ctx *ctx);
/* Serves the flow again after @delay microseconds, or sooner. @delay is not 0. */
void flow_ctx_later(struct flow_ctx *ctx, uint32_t delay);
/* Removes and returns the first flow of the transmit backlog, which must not be empty. */
uint32_t tx_backlog_pop(struct engine *engine);

/* input.c: a segment with ACK, and without SYN or RST. */
void tcp_input(struct flow_ctx *ctx, const struct segment *segment);
/* Accepts the in-order bytes up to @end. They are already stored, and the last came in @segment. */
void tcp_accept_in_order(struct flow_ctx *ctx, const struct segment *segment, uint32_t end);

/* output.c */

/* Sends what the windows allow, and an acknowledgement if one is due. */
void tcp_output(struct flow_ctx *ctx);
/* tcp_output() after segments have been received. It may hold the output until more have come. */
void tcp_answer(struct flow_ctx *ctx);
/* Sends a tail loss probe, regardless of cwnd: a new segment, or else the last one again. */
COLD void tcp_send_probe(struct flow_ctx *ctx);

/* segment.c */

/*
 * Sends one segment of @length bytes from @seq on. *@cursor is a send chunk at or before @seq, and
 * is advanced. Returns false if the segment was not sent.
 */
bool tcp_emit(struct flow_ctx *ctx, uint32_t seq, uint32_t *cursor, uint32_t length, uint8_t flags);
void tcp_send_ack(struct flow_ctx *ctx);
/* Sends the pending ACK, or delays it briefly so that a reply can carry it. */
void tcp_acknowledge(struct flow_ctx *ctx);
/* Asks for a window update if the program has read enough to unblock the peer. */
void tcp_consider_window_update(struct flow_ctx *ctx);
/*
 * Returns a free frame of the transmit batch, or NULL while the network device is full. The frame
 * has room for @length bytes, which is at most JUMBO_FRAME_MAX, and for any segment with no
 * payload.
 */
struct tx_frame *tx_reserve(struct engine *engine, uint32_t length);

/* gso_gro.c */

/*
 * GSO: sends up to @most further segments, with the batch's last frame as their template. That
 * frame holds the flow's latest new segment. Returns how many were sent.
 */
NOINLINE uint32_t gso_send(struct flow_ctx *ctx, uint32_t most);
/*
 * GRO: the first of @frames has been through tcp_input() as @lead. Appends the payloads of the
 * frames that continue it, and returns how many of those there were.
 */
NOINLINE uint32_t gro_receive(struct flow_ctx *ctx, struct segment *lead,
			      const struct rx_frame *frames, uint32_t count);

/* sendq.c */

/* Reads from the endpoint what the program has queued or asked for, such as a shutdown. */
void sendq_refresh(struct flow_ctx *ctx);
/* How many bytes from snd_nxt on are ready to leave. */
uint32_t sendq_ready(const struct flow *flow);
/* Advances snd_una to @position, so that the program may reuse the send buffer before it. */
void sendq_release(struct flow_ctx *ctx, uint32_t position);
/* Makes sure that the slow path has a timer for the flow, if it needs one. */
void sendq_watch(struct flow_ctx *ctx);

/* recvq.c */

/*
 * Stores bytes at or beyond rcv_nxt. Returns false if no chunk is free, or the pool file is lost.
 */
bool recvq_store(struct flow_ctx *ctx, uint32_t position, const uint8_t *bytes, uint32_t length);
/*
 * Whether bytes just copied to a persistent chunk have reached the pool file. If not, the flow
 * fails.
 */
bool recvq_has_arrived(struct flow_ctx *ctx);
/*
 * Returns where the byte at rcv_nxt belongs, and in *@room how many bytes fit there. Valid only
 * just after bytes have been stored.
 */
uint8_t *recvq_end(const struct flow_ctx *ctx, uint32_t *room);
/*
 * Prefetches the chunk for the next write. @stored bytes were just put before @end, and @room more
 * fit after it.
 */
void recvq_prefetch(const struct flow_ctx *ctx, const uint8_t *end, uint32_t stored, uint32_t room);
/* Lets the program read up to @position. */
void recvq_advance(struct flow_ctx *ctx, uint32_t position);
/* Frees the chunks that the program has read, and grows the receive buffer of a busy flow. */
void recvq_reclaim(struct flow_ctx *ctx);
uint32_t recvq_space(const struct flow_ctx *ctx);

/* gaps.c */

enum gap_result {
	GAP_NEW_INTERVAL,
	GAP_EXTENDED,
	GAP_DUPLICATE,
	GAP_NO_ROOM, /* there are too many intervals, so the data is dropped */
};

/* Records the out-of-order bytes from @start to @end. */
NOINLINE enum gap_result gaps_add(struct flow *flow, struct interval *beyond, uint32_t start,
				  uint32_t end);
/*
 * In-order data has reached @position. Removes the intervals that it touches, and returns its new
 * end.
 */
NOINLINE uint32_t gaps_close(struct flow *flow, struct interval *beyond, uint32_t position);
/* Adds the D-SACK and SACK blocks to @ack. */
NOINLINE void gaps_describe(const struct flow *flow, const struct interval *beyond,
			    struct segment *ack);

/* recovery.c */

/*
 * Processes @ack for loss recovery. @before is snd_una before that ACK, and @duplicate says whether
 * it is a duplicate ACK as RFC 5681 defines it.
 */
NOINLINE void recovery_on_ack(struct flow_ctx *ctx, const struct segment *ack, uint32_t before,
			      bool duplicate);
/* After an RTO (FLOW_RESEND_ALL): treats all bytes in flight as lost. */
COLD void recovery_restart(struct flow_ctx *ctx);
/* Sets the timer of the tail loss probe. */
NOINLINE void recovery_watch(struct flow_ctx *ctx);
/* Checks the reordering timer and the tail loss probe's timer. */
NOINLINE void recovery_on_time(struct flow_ctx *ctx);

/* undo.c, for flows with FLOW_UNDOABLE */

/* With FLOW_IN_DOUBT: decides whether the RTO was spurious. @ack has just advanced snd_una. */
COLD void undo_on_progress(struct flow_ctx *ctx, const struct segment *ack);
NOINLINE void undo_on_resend(struct flow_ctx *ctx, uint32_t seq, uint32_t length);
/*
 * Looks for evidence in an ACK. @duplicate is its D-SACK block, or NULL. @shows_gap says that the
 * peer holds out-of-order data.
 */
NOINLINE void undo_on_ack(struct flow_ctx *ctx, const struct interval *duplicate, bool shows_gap);

/* hystart.c */

/* @acked new bytes are acknowledged in the first slow start. Returns by how many cwnd may grow. */
NOINLINE uint32_t hystart_on_ack(struct flow_ctx *ctx, uint32_t acked);
/* With FLOW_HYSTART_TIMES: the bytes from @start to snd_nxt have just been sent. */
NOINLINE void hystart_on_sent(struct flow_ctx *ctx, uint32_t start);

/* window.c */
NOINLINE void window_grow(struct flow_ctx *ctx, uint32_t acked);
COLD void window_on_loss(struct flow_ctx *ctx);
NOINLINE void window_on_marks(struct flow_ctx *ctx, uint32_t acked);
/* Restarts cwnd after idleness. Call it when a flow with an empty send queue gets new data. */
void window_on_resuming(struct flow_ctx *ctx);
/* Takes an RTT sample: the timed segment has arrived, and so have the bytes up to @acked_to. */
void window_on_timed_segment(struct flow_ctx *ctx, uint32_t acked_to);
/* Makes the next RTT sample replace min_rtt. */
void window_forget_min_rtt(struct flow_ctx *ctx);

/*
 * quota.c, for flows with FLOW_RATE_LIMITED or FLOW_CAPPED. If a flow must wait, these functions
 * set its timer.
 */

/* Whether @length new bytes may leave. If they do, the caller takes them from tx_booked. */
NOINLINE bool quota_allows(struct flow_ctx *ctx, uint32_t length);
/* Books the received bytes, and returns how much of @space may be offered as the window. */
NOINLINE uint32_t quota_window(struct flow_ctx *ctx, uint32_t space);

/* pacing.c */

/* Whether the flow's rate lets a segment leave now. If not, sets the flow's timer. */
NOINLINE bool pacing_allows(struct flow_ctx *ctx);
NOINLINE void pacing_charge(struct flow_ctx *ctx, uint32_t length);
/* pacing_spread() is needed only when at least this many bytes are in flight. */
uint32_t pacing_free_window(const struct flow *flow);
/* pacing_allows() and pacing_charge() in one, for a flow that has a cwnd but no rate. */
NOINLINE bool pacing_spread(struct flow_ctx *ctx, uint32_t length);

#endif
