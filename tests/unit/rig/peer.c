#include "tests/unit/rig/peer.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "slowpath/tcp/conn.h"

struct peer peer_make(struct host *host, uint16_t port, uint16_t host_port)
{
	return (struct peer){
		.host = host,
		.tuple = { host_address_of(host, PEER_STATION), host->address, htons(port),
			   htons(host_port) },
		.isn = 1000000,
		.options = ALL_BUT_SACK,
		.scale = 7,
		.mss = 1000 + TIMESTAMP_BYTES,
		.window = MIB,
		.ts_value = 5000,
	};
}

void peer_build(const struct peer *peer, struct step step, struct frame *frame)
{
	const struct mac mac = station_mac(PEER_STATION);
	bool syn = step.flags & SEG_SYN, scaled = !syn && peer->options & OPTION_SCALE;
	struct segment segment = {
		.tuple = peer->tuple,
		.seq = peer->isn + step.seq,
		.ack = step.flags & SEG_ACK ? peer->host_isn + step.ack : 0,
		.ts_value = peer->ts_value,
		.ts_echo = peer->last.ts_value,
		.window = (uint16_t)min_of(peer->window >> (scaled ? peer->scale : 0), 0xffffu),
		.mss = peer->mss,
		.flags = step.flags,
		.options = syn ? peer->options : peer->options & OPTION_TIMESTAMP,
		.scale = peer->scale,
		.ttl = 64,
		.tos = peer->tos,
		.peer_mac = peer->host->shm->interfaces[0].mac,
		.length = step.length,
		.payload = pattern_at(peer->tuple.local_port, step.seq - 1),
	};

	for (const struct interval *at = step.sacks; at < step.sacks + MAX_SACKS && at->end; at++)
		segment.sacks[segment.sack_count++] =
			(struct interval){ peer->host_isn + at->start, peer->host_isn + at->end };
	frame_build(frame, &mac, &segment);
}

void peer_send_burst(struct peer *peer, const struct step *steps, uint32_t count)
{
	static struct frame frames[BURST];
	struct rx_frame burst[BURST];

	require(count <= BURST);
	for (uint32_t i = 0; i < count; i++) {
		peer_build(peer, steps[i], &frames[i]);
		burst[i] = (struct rx_frame){ frames[i].bytes, frames[i].length };
	}
	host_receive(peer->host, burst, count);
}

#define TEXT_BYTES 192

static const char *describe(char text[static TEXT_BYTES], struct step step)
{
	int length = sprintf(text, "[%s%s%s%s%s%s] seq %d ack %d length %u",
			     step.flags & SEG_SYN ? "S" : "", step.flags & SEG_FIN ? "F" : "",
			     step.flags & SEG_RST ? "R" : "", step.flags & SEG_ECE ? "E" : "",
			     step.flags & SEG_CWR ? "W" : "", step.flags & SEG_ACK ? "." : "",
			     (int)step.seq, (int)step.ack, step.length);

	for (const struct interval *at = step.sacks; at < step.sacks + MAX_SACKS && at->end; at++)
		length += sprintf(text + length, " {%d %d}", (int)at->start, (int)at->end);
	return text;
}

/*
 * Parses and frees @frame. Checks what must hold for every segment: checksums, addresses and
 * payload.
 */
static struct step take_segment(struct peer *peer, struct frame *frame)
{
	const struct mac mac = station_mac(PEER_STATION);
	struct segment *got = &peer->last;
	struct step step;

	*got = (struct segment){ 0 };
	require(wire_parse(frame->bytes, frame->length, &mac, CHECKSUM_UNCHECKED, got) == WIRE_TCP);
	assert_memory_equal(&got->tuple, &peer->tuple, sizeof(got->tuple));
	if (got->flags & SEG_SYN)
		peer->host_isn = got->seq;
	step = (struct step){ got->flags & ~SEG_PSH, got->seq - peer->host_isn,
			      got->flags & SEG_ACK ? got->ack - peer->isn : 0, got->length };
	for (uint32_t i = 0; i < got->sack_count; i++)
		step.sacks[i] = (struct interval){ got->sacks[i].start - peer->isn,
						   got->sacks[i].end - peer->isn };
	require(!memcmp(got->payload, pattern_at(got->tuple.remote_port, step.seq - 1),
			got->length));
	got->payload = NULL;
	free(frame);
	return step;
}

void peer_expect_at(struct peer *peer, struct step step, const char *file, int line)
{
	char wanted[TEXT_BYTES], got[TEXT_BYTES];
	struct frame *frame;

	host_run(peer->host);
	frame = host_take_frame(peer->host);
	describe(wanted, step);
	if (!frame)
		fail_at(file, line, "expected %s, but nothing was sent", wanted);
	if (strcmp(wanted, describe(got, take_segment(peer, frame))) != 0)
		fail_at(file, line, "expected %s, but got %s", wanted, got);
}

void host_expect_silence_at(struct host *host, uint64_t duration, const char *file, int line)
{
	uint64_t waited = host_await_frame(host, duration);
	const struct frame *frame = list_first(&host->sent, struct frame, link);
	const struct mac mac = station_mac(PEER_STATION);
	struct segment got = { 0 };
	char text[TEXT_BYTES];

	if (!frame)
		return;
	wire_parse(frame->bytes, frame->length, &mac, CHECKSUM_UNCHECKED, &got);
	fail_at(file, line, "expected silence, but after %" PRIu64 " us got %s (absolute)", waited,
		describe(text, (struct step){ got.flags, got.seq, got.ack, got.length }));
}

uint32_t peer_window_seen(const struct peer *peer)
{
	bool scaled = !(peer->last.flags & SEG_SYN) && peer->options & OPTION_SCALE;

	return (uint32_t)peer->last.window << (scaled ? RECEIVE_SCALE : 0);
}
