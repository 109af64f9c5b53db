/*
 * A stray is a segment that has reached the muted socket of its connection: it came by another
 * interface or in fragments, or is a SYN, which is never steered. More strays would follow, so the
 * connection goes back to the kernel. The stray is then delivered again, to spare its sender a
 * time-out.
 */
#include "slowpath/control/server.h"
#include "slowpath/tcp/conn.h"

/* A segment that strays this soon after the takeover may only have missed the steering. */
#define SETTLING_TIME (50 * MILLISECOND)

/*
 * After a stray, no connection to that peer is taken over for a pause. Each further stray makes the
 * pause four times as long, unless it comes more than LONGEST_PAUSE after the end of the last.
 */
#define FIRST_PAUSE (500 * MILLISECOND)
#define LONGEST_PAUSE (512 * SECOND)

static struct stray_peer *slot_of(struct server *server, const struct address *peer)
{
	return &server->takeovers.stray_peers[ntohl(peer->words[3]) % STRAY_PEERS];
}

bool strays_rule_out(struct server *server, const struct address *peer)
{
	const struct stray_peer *slot = slot_of(server, peer);

	return server->stack->now < slot->until && address_equal(&slot->address, peer);
}

static void pause_peer(struct server *server, const struct address *peer)
{
	struct stray_peer *slot = slot_of(server, peer);
	const uint64_t now = server->stack->now;
	uint64_t pause = FIRST_PAUSE;

	if (strays_rule_out(server, peer))
		return;
	if (address_equal(&slot->address, peer) && now - slot->until < LONGEST_PAUSE)
		pause = min_of(4 * slot->pause, LONGEST_PAUSE);
	*slot = (struct stray_peer){ *peer, pause, now + pause };
}

/*
 * Wraps the stray in new headers, and parses it into @segment. Returns the length of the frame, or
 * 0 if the stray is corrupt or was too long to report. The TTL goes down, so that a segment which
 * strays again each time does not go round for ever.
 */
static uint32_t build_frame(const struct stray_report *report, const struct tuple *tuple,
			    const struct mac *own_mac, uint8_t *frame, struct segment *segment)
{
	const struct segment outer = { .tuple = tuple_reversed(tuple),
				       .ttl = (uint8_t)(report->ttl - 1),
				       .peer_mac = *own_mac,
				       .length = report->length - TCP_BYTES };
	uint32_t start;

	if (report->length < TCP_BYTES || report->length > STRAY_BYTES || report->ttl < 2)
		return 0;
	start = wire_write_headers(frame, &(struct mac){ { 2 } }, &outer) - TCP_BYTES;
	memcpy(frame + start, report->segment, report->length);
	if (wire_parse(frame, start + report->length, own_mac, CHECKSUM_MAY_BE_PARTIAL, segment) !=
	    WIRE_TCP)
		return 0;
	wire_finish_checksum(frame);
	return start + report->length;
}

/* The connection may have ended, with the fast path's alert still unread. */
static struct conn *find_live_conn(struct stack *stack, const struct tuple *tuple)
{
	struct conn *conn = conn_find(stack, tuple);

	if (conn && conn->way_back.muted)
		conn_review(stack, conn);
	conn = conn_find(stack, tuple);
	return conn && conn->way_back.muted ? conn : NULL;
}

void strays_handle(struct server *server, const struct stray_report *report)
{
	struct stack *stack = server->stack;
	const int found = interfaces_find(server->netdev, (int)report->ifindex);
	const bool is_served = found >= 0;
	const uint32_t interface = is_served ? (uint32_t)found : 0;
	uint8_t frame[ETHERNET_BYTES + IPV6_BYTES + STRAY_BYTES];
	struct segment segment = { .flags = 0 };
	struct tuple tuple;
	struct conn *conn;
	uint32_t length;

	memcpy(&tuple, &report->tuple, sizeof(tuple));
	length = build_frame(report, &tuple, &stack->shm->interfaces[interface].mac, frame,
			     &segment);
	conn = find_live_conn(stack, &tuple);
	if (conn && length && segment.flags & SEG_SYN) {
		send_challenge(stack, conn);
		return;
	}
	if (conn && found == conn->interface &&
	    report->at / 1000 < conn->opened_at + SETTLING_TIME) {
		if (length)
			stack_input(stack, interface, frame, length);
		return;
	}
	if (conn) {
		pause_peer(server, &tuple.remote);
		if (conn_hand_back(stack, conn, REASON_stray))
			return;
	}
	/*
	 * The loopback device is second choice. A socket that is bound to a device takes no segment
	 * from it, and the firewall has yet to judge a SYN as a new connection.
	 */
	if (length && is_served)
		stack->io->to_kernel(stack, interface, frame, length);
	else if (length && !(segment.flags & SEG_SYN))
		loopback_deliver(&server->netdev->netns->loopback, frame, length);
}
