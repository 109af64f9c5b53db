/*
 * SYN cookies (RFC 4987, section 3.6). The sequence number holds the peer's segment size and a
 * signature. The other options ride in the low bits of the timestamp, and are lost without one.
 */
#include <sodium/crypto_shorthash.h>

#include "slowpath/tcp/conn.h"

#define MSS_BITS 3
#define MSS_MASK ((1u << MSS_BITS) - 1)

#define STAMP_MASK 0x3fu
#define STAMP_NO_SCALE 0xfu /* in the window scale's four bits: the peer sent none */
#define STAMP_SACK 0x10u
#define STAMP_ECN 0x20u
#define NO_STAMP 0x40u

static const uint16_t sizes[MSS_MASK + 1] = { 64, 536, 1000, 1220, 1360, 1400, 1440, 1460 };

static uint32_t sign(const struct stack *stack, const struct tuple *tuple, uint32_t peer_next,
		     uint32_t size, uint32_t stamp, uint64_t time)
{
	const struct {
		struct tuple tuple;
		uint32_t peer_next, choices, period;
	} signed_part = { *tuple, peer_next, stamp << MSS_BITS | size,
			  (uint32_t)(time / COOKIE_PERIOD) };
	uint32_t hash[2];

	crypto_shorthash((uint8_t *)hash, (const uint8_t *)&signed_part, sizeof(signed_part),
			 stack->secret);
	return hash[0] << MSS_BITS | size;
}

void cookie_make(const struct stack *stack, struct conn *conn)
{
	uint32_t size = MSS_MASK, stamp = NO_STAMP;

	while (size && sizes[size] > conn->peer_mss)
		size--;
	if (conn->options & OPTION_TIMESTAMP) {
		uint32_t clock = (uint32_t)(stack->now / MILLISECOND) + conn->ts_offset;

		stamp = (conn->options & OPTION_SCALE ? conn->snd_scale : STAMP_NO_SCALE) |
			(conn->options & OPTION_SACK ? STAMP_SACK : 0) |
			(conn->ecn ? STAMP_ECN : 0);
		/*
		 * Move the timestamp backwards to get these low bits, so that later timestamps,
		 * from the true clock, are never older than this one.
		 */
		conn->ts_offset -= (clock - stamp) & STAMP_MASK;
	} else {
		conn->options = OPTION_MSS;
		conn->ecn = false;
	}
	conn->snd_nxt = sign(stack, &conn->tuple, conn->rcv_nxt, size, stamp, stack->now) + 1;
}

bool cookie_open(const struct stack *stack, const struct segment *ack, struct segment *syn)
{
	uint32_t cookie = ack->ack - 1, size = cookie & MSS_MASK;
	uint32_t stamp = ack->options & OPTION_TIMESTAMP ? ack->ts_echo & STAMP_MASK : NO_STAMP;

	if (cookie != sign(stack, &ack->tuple, ack->seq, size, stamp, stack->now) &&
	    cookie != sign(stack, &ack->tuple, ack->seq, size, stamp, stack->now - COOKIE_PERIOD))
		return false;
	*syn = *ack;
	syn->seq--;
	syn->mss = sizes[size];
	syn->scale = stamp & STAMP_NO_SCALE;
	syn->flags = SEG_SYN | (stamp & STAMP_ECN ? SEG_ECE | SEG_CWR : 0);
	syn->options = OPTION_MSS;
	if (stamp != NO_STAMP)
		syn->options |= OPTION_TIMESTAMP | (stamp & STAMP_SACK ? OPTION_SACK : 0) |
				(syn->scale != STAMP_NO_SCALE ? OPTION_SCALE : 0);
	return true;
}
