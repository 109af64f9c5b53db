/* A visit is the time for which the fast path holds one flow: a run of segments, or a kick. */
#ifndef ACCEL_VISIT_H
#define ACCEL_VISIT_H

#include "fastpath/engine.h"

struct visit {
	struct engine *engine;
	struct flow *flow;
	struct arena *arena;
	struct endpoint *endpoint;
	struct ledger *ledger;
	uint32_t rx_consumed; /* checked */
	bool notify;	      /* the program has something new to see */
};

/* visit.c */

/* @flow is locked. Returns false, having unlocked it, if it is not the fast path's to touch. */
bool visit_begin(struct visit *visit, struct engine *engine, struct flow *flow);
/* Shows the program what has changed, and unlocks the flow. */
void visit_end(struct visit *visit);
void visit_alert(struct visit *visit, enum urgency urgency);
/* Stops serving the flow, and has the slow path reset it. */
void visit_fail(struct visit *visit, enum flow_flag why);
/* Comes back to the flow in the next round. */
void visit_again(struct visit *visit);
void engine_wake(struct engine *engine);

/* input.c: a segment with ACK, and without SYN or RST. */
void tcp_input(struct visit *visit, const struct segment *segment);
void tcp_accept_fin(struct visit *visit);
void tcp_fin_acked(struct visit *visit);

/* output.c */

/* Sends what the windows allow, and an acknowledgement if one is due. */
void tcp_output(struct visit *visit);
void tcp_send_ack(struct visit *visit);
/* Makes an acknowledgement due if the program has read enough to unblock the peer. */
void tcp_consider_window_update(struct visit *visit);
/* A free frame of the batch, or NULL while the port takes none. */
struct tx_frame *tx_reserve(struct engine *engine);

/* local.c: moves bytes both ways between the two ends of a connection inside this host. */
void local_exchange(struct visit *visit);

/* sendq.c */

/* Learns what the program has queued or asked for. */
void sendq_refresh(struct visit *visit);
/* How many bytes from snd_nxt on are ready to leave. */
uint32_t sendq_ready(const struct flow *flow);
/* Gives the program back its bytes before @position. */
void sendq_release(struct visit *visit, uint32_t position);
/* Makes sure that the slow path has a timer for the flow, if it needs one. */
void sendq_watch(struct visit *visit);

/* recvq.c */

/* Stores bytes at or beyond rcv_nxt. Returns false when the pool is empty. */
bool recvq_store(struct visit *visit, uint32_t position, const uint8_t *bytes, uint32_t length);
/* Lets the program read up to @position. */
void recvq_advance(struct visit *visit, uint32_t position);
/* Frees what the program has read, and grows the buffer of a flow that uses it. */
void recvq_reclaim(struct visit *visit);
uint32_t recvq_space(const struct visit *visit);

/* gaps.c */

/* Notes data beyond a gap. When intervals run out, the furthest is forgotten. */
void gaps_add(struct flow *flow, uint32_t start, uint32_t end);
/* Returns how far the data runs without a gap once it has reached @position. */
uint32_t gaps_close(struct flow *flow, uint32_t position);

#endif
