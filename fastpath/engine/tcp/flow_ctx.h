/* A visit is the time for which the fast path holds one flow: a run of segments, or a kick. */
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
	uint32_t rx_consumed;		/* checked */
	const struct segment *accepted; /* the last that came in order */
	bool notify;			/* the program has something new to see */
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
	return (struct scoreboard){ ctx->flow, flow_ctx_losses(ctx)->runs,
				    (uint32_t)ctx->engine->now };
}

/* visit.c */

/* @flow is locked. Returns false, having unlocked it, if it is not the fast path's to touch. */
bool flow_ctx_begin(struct flow_ctx *ctx, struct engine *engine, struct flow *flow);
/* Shows the program what has changed, and unlocks the flow. */
void flow_ctx_end(struct flow_ctx *ctx);
NOINLINE void flow_ctx_alert(struct flow_ctx *ctx, enum urgency urgency);
/* Stops serving the flow, and has the slow path reset it. */
COLD void flow_ctx_fail(struct flow_ctx *ctx, enum flow_flag why);
/* Comes back to the flow in the next round. */
void flow_ctx_again(struct flow_ctx *ctx);
/* Comes back to it when the port has run dry. Returns false if it cannot. */
bool flow_ctx_hold(struct flow_ctx *ctx);
/* Comes back to it within ACK_TICK. Returns false if it cannot. */
bool flow_ctx_at_tick(struct flow_ctx *ctx);
/* Comes back to it when the port has room, and those that waited before it have had a turn. */
void flow_ctx_join_tx_backlog(struct flow_ctx *ctx);
/* Comes back to it after @delay, which is not 0, or sooner. */
void flow_ctx_later(struct flow_ctx *ctx, uint32_t delay);
/* Removes and returns the flow that has waited longest for the port. There must be one. */
uint32_t tx_backlog_pop(struct engine *engine);

/* input.c: a segment with ACK, and without SYN or RST. */
void tcp_input(struct flow_ctx *ctx, const struct segment *segment);
/* The bytes up to @end have been stored, the last of them from @segment. */
void tcp_accept_in_order(struct flow_ctx *ctx, const struct segment *segment, uint32_t end);
NOINLINE void tcp_accept_fin(struct flow_ctx *ctx);
NOINLINE void tcp_fin_acked(struct flow_ctx *ctx);

/* output.c */

/* Sends what the windows allow, and an acknowledgement if one is due. */
void tcp_output(struct flow_ctx *ctx);
/* The same after segments have come. It may wait for those behind them. */
void tcp_answer(struct flow_ctx *ctx);
/* Sends one segment beyond the congestion window: a new one, or else the last again. */
COLD void tcp_send_probe(struct flow_ctx *ctx);

/* segment.c */

/* Sends @length bytes from @seq on, read through *@cursor. Returns false if nothing left. */
bool tcp_emit(struct flow_ctx *ctx, uint32_t seq, uint32_t *cursor, uint32_t length, uint8_t flags);
void tcp_send_ack(struct flow_ctx *ctx);
/* Sends the acknowledgement that is owed, now or after a short wait for a reply to ride on. */
void tcp_acknowledge(struct flow_ctx *ctx);
/* Makes an acknowledgement due if the program has read enough to unblock the peer. */
void tcp_consider_window_update(struct flow_ctx *ctx);
/* A free frame of the batch, or NULL while the port takes none. */
struct tx_frame *tx_reserve(struct engine *engine);

/* train.c */

/* Repeats the batch's last frame, a new segment, up to @most times. Returns how many have gone. */
NOINLINE uint32_t gso_send(struct flow_ctx *ctx, uint32_t most);
/* The first of @frames has been through tcp_input() as @lead. Returns how many more it took. */
NOINLINE uint32_t gro_receive(struct flow_ctx *ctx, struct segment *lead,
			      const struct rx_frame *frames, uint32_t count);

/* local.c: moves bytes both ways between the two ends of a connection inside this host. */
NOINLINE void local_exchange(struct flow_ctx *ctx);

/* sendq.c */

/* Learns what the program has queued or asked for. */
void sendq_refresh(struct flow_ctx *ctx);
/* How many bytes from snd_nxt on are ready to leave. */
uint32_t sendq_ready(const struct flow *flow);
/* Gives the program back its bytes before @position. */
void sendq_release(struct flow_ctx *ctx, uint32_t position);
/* Makes sure that the slow path has a timer for the flow, if it needs one. */
void sendq_watch(struct flow_ctx *ctx);

/* recvq.c */

/* Stores bytes at or beyond rcv_nxt. Returns false when the pool is empty or has failed. */
bool recvq_store(struct flow_ctx *ctx, uint32_t position, const uint8_t *bytes, uint32_t length);
/* Whether bytes just put in a persistent chunk have reached its file. If not, the flow fails. */
bool recvq_has_arrived(struct flow_ctx *ctx);
/* Where the byte at rcv_nxt belongs, and how many fit there. Some have just been stored. */
uint8_t *recvq_end(const struct flow_ctx *ctx, uint32_t *room);
/* @stored bytes have been put before @end, and @room more fit after it. */
void recvq_prefetch(const struct flow_ctx *ctx, const uint8_t *end, uint32_t stored, uint32_t room);
/* Lets the program read up to @position. */
void recvq_advance(struct flow_ctx *ctx, uint32_t position);
/* Frees what the program has read, and grows the buffer of a flow that uses it. */
void recvq_reclaim(struct flow_ctx *ctx);
uint32_t recvq_space(const struct flow_ctx *ctx);

/* gaps.c */

enum gap_result {
	GAP_NEW_INTERVAL,
	GAP_EXTENDED,
	GAP_DUPLICATE,
	GAP_NO_ROOM, /* the data is forgotten */
};

/* Notes data beyond a gap. */
NOINLINE enum gap_result gaps_add(struct flow *flow, struct interval *beyond, uint32_t start,
				  uint32_t end);
/* Returns how far the data runs without a gap once it has reached @position. */
NOINLINE uint32_t gaps_close(struct flow *flow, struct interval *beyond, uint32_t position);
/* Adds the SACK blocks. */
NOINLINE void gaps_describe(const struct flow *flow, const struct interval *beyond,
			    struct segment *ack);

/* recovery.c */

/* snd_una has moved on from @before, or not. @duplicate is in the sense of RFC 5681. */
NOINLINE void recovery_on_ack(struct flow_ctx *ctx, const struct segment *ack, uint32_t before,
			      bool duplicate);
/* Acts on FLOW_RESEND_ALL. */
COLD void recovery_restart(struct flow_ctx *ctx);
/* Sets the timer of the tail probe. */
NOINLINE void recovery_watch(struct flow_ctx *ctx);
NOINLINE void recovery_on_time(struct flow_ctx *ctx);

/* undo.c, for flows with FLOW_UNDOABLE */

/* With FLOW_IN_DOUBT: @ack has just moved snd_una. */
COLD void undo_on_progress(struct flow_ctx *ctx, const struct segment *ack);
NOINLINE void undo_on_resend(struct flow_ctx *ctx, uint32_t seq, uint32_t length);
/* The peer has reported @duplicate, unless that is NULL, and maybe that it holds data beyond a gap.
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
/* There is something to send again, after a time with nothing in flight. */
void window_on_resuming(struct flow_ctx *ctx);
/* The segment that was being timed has arrived, and so have the bytes up to @acked_to. */
void window_on_timed_segment(struct flow_ctx *ctx, uint32_t acked_to);
/* Has the next sample replace min_rtt. */
void window_forget_min_rtt(struct flow_ctx *ctx);

/* quota.c, for flows with FLOW_RATIONED or FLOW_CAPPED. One that must wait is come back to. */

/* Whether @length new bytes may leave. If they do, the caller takes them from tx_booked. */
NOINLINE bool quota_allows(struct flow_ctx *ctx, uint32_t length);
/* Returns how many of @length bytes may go from one end of a local connection to the other. */
NOINLINE uint32_t quota_take_local(struct flow_ctx *from, const struct flow_ctx *to,
				   uint32_t length);
/* Books what has come, and returns how much of @space the peer may be offered. */
NOINLINE uint32_t quota_window(struct flow_ctx *ctx, uint32_t space);

/* pacing.c */

/* If a segment may not leave yet, this comes back to the flow when it may. */
NOINLINE bool pacing_allows(struct flow_ctx *ctx);
NOINLINE void pacing_charge(struct flow_ctx *ctx, uint32_t length);
/* The most bytes in flight for which pacing_spread() need not be asked. */
uint32_t pacing_free_window(const struct flow *flow);
/* Does the work of both for a flow that has a window and no rate. */
NOINLINE bool pacing_spread(struct flow_ctx *ctx, uint32_t length);

#endif
