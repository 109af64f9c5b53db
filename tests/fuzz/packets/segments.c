/*
 * What the peers send: from nearly valid segments, which reach the deepest code, to random bytes.
 */
#include "tests/fuzz/harness/bystander.h"
#include "tests/fuzz/packets/packets.h"

#define MOST_PAYLOAD 1460u

static uint32_t take_seq(const struct remote *remote, uint32_t length)
{
	const uint32_t choices[] = {
		remote->next,	  remote->next,	    remote->next - 1,  remote->next + length,
		remote->host_ack, remote->host_ack, remote->host_edge, remote->host_edge - length,
	};
	uint32_t seq = take_from(choices);

	return seq + take_error();
}

static uint32_t take_ack(const struct remote *remote)
{
	const uint32_t choices[] = { remote->host_next, remote->acked, remote->host_isn + 1,
				     remote_heard(remote, take_below(HEARD_KEPT)).end };
	uint32_t ack = take_from(choices);

	return ack + take_error();
}

/* Adds SACK blocks, which mostly begin and end where the host's segments did. */
static void add_blocks(const struct remote *remote, struct draft *draft)
{
	uint32_t edges[8], count = 2 * (1 + take_below(remote->stamps ? 3 : 4));

	for (uint32_t i = 0; i < count; i += 2) {
		uint32_t age = take_below(HEARD_KEPT);

		edges[i] = remote_heard(remote, age + take_below(4)).start;
		edges[i + 1] = remote_heard(remote, age).end;
	}
	count -= take_one_in(32);
	edges[take_below(count)] += take_error();
	draft_option(draft, KIND_SACK, edges, count, 4);
}

static struct draft take_draft(struct remote *remote)
{
	static const uint8_t usual[] = {
		SEG_ACK, SEG_ACK,	    SEG_ACK,	       SEG_ACK | SEG_PSH, SEG_ACK | SEG_FIN,
		SEG_SYN, SEG_SYN | SEG_ACK, SEG_ACK | SEG_RST, SEG_RST,		  SEG_ACK | SEG_URG,
	};
	uint32_t quirks = take8();
	uint8_t flags = take_from(usual);
	struct draft draft;

	quirks &= take8();
	if (quirks & 1)
		remote->window = (uint16_t)take_size(16);
	draft = remote_draft(remote, flags, quirks & 2 ? take_error() : 0);
	draft.length = take_one_in(2) ? min_of(take_size(12), MOST_PAYLOAD) : 0;
	draft.seq = take_seq(remote, draft.length);
	draft.ack = take_ack(remote);
	if (quirks & 4)
		draft.flags ^= take8();
	if (quirks & 8) {
		draft.ecn = take_below(4);
		draft.flags ^= take8() & (SEG_ECE | SEG_CWR);
	}
	if (quirks & 16)
		add_blocks(remote, &draft);
	if (quirks & 32 && draft.options_length) {
		uint32_t at = take_below(draft.options_length);

		draft.options[at] = take8();
	}
	if (quirks & 64 && take_one_in(2)) {
		draft.options_length = 4 * take_below(OPTIONS_MAX / 4 + 1);
		take_bytes(draft.options, draft.options_length);
	}
	return draft;
}

void send_crafted(void)
{
	struct remote *remote = take_party(true)->remote;
	struct draft draft = take_draft(remote);

	remote_queue(remote, &draft);
}

/* What a receiver sends around losses and ECN marks: duplicate, partial and selective ACKs. */
void send_acks(void)
{
	struct remote *remote = take_party(true)->remote;
	uint32_t manner = take8(), pause = manner & 1 ? take_size(16) : 0;

	for (uint32_t count = 1 + take_below(6); count; count--) {
		struct draft draft = remote_draft(remote, SEG_ACK | (manner & 2 ? SEG_ECE : 0), 0);

		if (manner & 4)
			draft.ack = remote_heard(remote, take_below(HEARD_KEPT)).end;
		if (!(manner & 8))
			add_blocks(remote, &draft);
		remote_queue(remote, &draft);
		if (pause)
			world_pass(pause);
	}
}

/* Sends evenly spaced SACK blocks, enough to fill the scoreboard. */
void send_spaced_sacks(void)
{
	struct remote *remote = take_party(true)->remote;
	uint32_t width = 1 + take_size(9), step = width + 1 + take_size(9);
	uint32_t start = remote->acked + take_size(14), pause = take_below(2);

	step = take_one_in(4) ? -step : step;
	for (uint32_t count = 1 + take_below(64); count; count--) {
		struct draft draft = remote_draft(remote, SEG_ACK, 0);
		uint32_t edges[6];

		for (size_t i = 0; i < ARRAY_SIZE(edges); i += 2, start += step) {
			edges[i] = start;
			edges[i + 1] = start + width;
		}
		draft_option(&draft, KIND_SACK, edges, ARRAY_SIZE(edges), 4);
		remote_queue(remote, &draft);
		if (pause)
			world_pass(pause);
	}
}

/* Data in bulk, with some segments lost or marked. It may start again from the host's ACK. */
void send_bulk(void)
{
	struct party *party = take_party(true);
	struct remote *remote = party->remote;
	uint32_t manner = take8(), count = 1 + take_size(7);
	uint32_t length = manner & 1 ? 1 + take_size(10) : 1400;
	uint32_t lost = manner & 2 ? take16() : 0, marked = manner & 4 ? take16() : 0;

	/* More gaps than a flow can keep. */
	if (manner >> 5 == 7 && manner & 1) {
		lost = 0x5555;
		count += 2 * MAX_INTERVALS;
	}
	if (manner & 8)
		remote->next = remote->host_ack;
	for (uint32_t i = 0; i < count; i++) {
		struct draft draft = remote_draft(remote, SEG_ACK, 0);

		draft.length = length;
		draft.ecn = marked >> i % 16 & 1 ? ECN_MARKED : ECN_CAPABLE;
		if (lost >> i % 16 & 1)
			remote->next += length;
		else
			remote_queue(remote, &draft);
		if (manner & 16)
			honest_read(party->honest, STREAM_MAX);
	}
}

/* Drops a frame that might be for the bystander, whose peer the input must not impersonate. */
static void queue_unless_forged(struct packet *packet)
{
	const uint16_t ports[] = { htons(BYSTANDER_PORT), htons(BYSTANDER_PORT + 2) };
	enum checksum_state checksum = take_below(3);

	for (size_t i = 0; i < ARRAY_SIZE(ports); i++) {
		if (memmem(packet->bytes, packet->length, &ports[i], sizeof(ports[i])))
			return;
	}
	world_queue(packet, !take_one_in(4), checksum);
}

static void mangle(struct packet *packet)
{
	for (uint32_t count = take_below(4); count; count--) {
		uint32_t at = take_below(128);

		packet->bytes[at] ^= take8();
	}
	if (take_one_in(3))
		packet->length -= min_of(packet->length, 1 + take_size(7));
	else if (take_one_in(8))
		packet->length = take_size(11);
}

void send_mangled(void)
{
	struct draft draft = take_draft(take_party(true)->remote);
	struct packet packet;

	packet_from_draft(&packet, &world.host->shm->interfaces[0].mac, &draft);
	mangle(&packet);
	queue_unless_forged(&packet);
}

void send_raw(void)
{
	struct packet packet = { .length = take_below(128) };
	size_t known = take_one_in(4) ? 0 : sizeof(struct mac);

	memcpy(packet.bytes, &world.host->shm->interfaces[0].mac, known);
	take_bytes(packet.bytes + known, packet.length);
	packet.length += known;
	queue_unless_forged(&packet);
}

void send_error(void)
{
	/* Too big; then unreachable for several reasons, time exceeded and a parameter problem. */
	static const uint16_t kinds[2][8] = {
		{ 0x0304, 0x0304, 0x0301, 0x0303, 0x030d, 0x0300, 0x0b00, 0x0c00 },
		{ 0x0200, 0x0200, 0x0103, 0x0104, 0x0101, 0x0100, 0x0300, 0x0401 },
	};
	static const uint32_t mtus[] = { 1400, 1280, 1000, 576, 552, 68, 0, NETDEV_MTU };
	const struct remote *remote = take_party(true)->remote;
	const uint32_t seqs[] = { remote->acked, remote_heard(remote, 0).start, remote->host_next };
	uint16_t kind = take_from(kinds[!address_is_v4(&remote->tuple.local)]);
	uint32_t seq = take_from(seqs), mtu = take_from(mtus);
	struct packet packet;

	seq += take_error();
	mtu += take_error();
	packet_from_error(&packet, &world.host->shm->interfaces[0].mac, &remote->tuple, seq, kind,
			  mtu, 8 + take8());
	if (take_one_in(4))
		mangle(&packet);
	queue_unless_forged(&packet);
}

/* SYNs from peers that never answer: at times enough to make a listener use cookies. */
void send_flood(void)
{
	struct remote stranger = *take_party(true)->remote;
	uint16_t port = 10000 + take8();

	for (uint32_t count = take_one_in(8) ? 130 : take_below(4); count; count--) {
		struct draft draft = remote_draft(&stranger, SEG_SYN, 0);

		draft.tuple.remote_port = htons(port++);
		remote_queue(&stranger, &draft);
	}
}
