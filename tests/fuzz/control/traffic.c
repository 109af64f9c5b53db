/* Generates enough traffic on the connections to give the requests something to work on. */
#include "tests/fuzz/control/control.h"

void endpoint_use(struct arena *arena, uint32_t id)
{
	struct endpoint *endpoint = &arena->endpoints[id];
	uint32_t chunk = TX_POOL + 1 + id % 64;

	switch (take_below(6)) {
	case 0:
	case 1:
	case 2:
		chunk_describe(&arena->store, chunk, endpoint->tx.written);
		stream_restart(&endpoint->tx, chunk);
		endpoint->tx.written += 1 + take_size(12);
		break;
	case 3:
		endpoint->requests ^= 1u << take_below(REQUEST_BITS);
		break;
	case 4:
		arena->accept_queues[1 + take_below(2)].consumed++;
		break;
	default:
		endpoint->watchers = arena->holders[1].ready_sets[0] = take8();
		arena->ready_sets[take_below(8)].sleep = 1 + take_below(2);
	}
	mailbox_post(&arena->to_slow, id);
	if (!take_one_in(4))
		mailbox_post(&arena->to_fast[0], id);
	daemon_run(-1);
}

bool peer_answer(const struct segment *sent, const struct mac *host, struct packet *answer)
{
	static const uint8_t replies[] = { 0, SEG_ACK, SEG_ACK | SEG_FIN, SEG_RST,
					   SEG_ACK | SEG_URG };
	const uint32_t stamps[] = { 1, sent->ts_value };
	struct draft draft = { sent->tuple, sent->ack, sent->seq + sent->length, 0, 0xffff };

	draft.ack += !!(sent->flags & (SEG_SYN | SEG_FIN));
	if (sent->flags & SEG_SYN) {
		draft.flags = take_one_in(8) ? 0 : SEG_SYN | SEG_ACK;
		if (take_one_in(2)) {
			draft_option(&draft, KIND_SACK_PERMITTED, NULL, 0, 0);
			draft_option(&draft, KIND_TIMESTAMP, stamps, 2, 4);
		}
	} else if (take_one_in(2)) {
		draft.flags = take_from(replies);
		draft.length = take_size(10);
	}
	if (!draft.flags)
		return false;
	packet_from_draft(answer, host, &draft);
	packet_seal(answer);
	return true;
}
