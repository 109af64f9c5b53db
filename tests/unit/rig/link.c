#include "tests/unit/rig/link.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

void link_init(struct link *link, struct host *a, struct host *b, uint64_t seed)
{
	*link = (struct link){ .hosts = { a, b }, .seed = seed, .traced = getenv("TRACE") };
	for (int side = 0; side < 2; side++) {
		list_init(&link->frames[side]);
		link->hosts[side]->kernel_resets = true;
	}
}

void link_free(struct link *link)
{
	for (int side = 0; side < 2; side++) {
		list_for_each(frame, &link->frames[side], struct frame, link)
			free(frame);
	}
}

static void trace(const struct link *link, int to, const struct frame *frame, bool lost)
{
	struct segment segment;

	require(wire_parse(frame->bytes, frame->length, &link->hosts[to]->core->mac,
			   CHECKSUM_UNCHECKED, &segment) == WIRE_TCP);
	fprintf(stderr, "%" PRIu64 " %u > %u flags %02x seq %u ack %u window %u length %u%s\n",
		link->now, ntohs(segment.tuple.remote_port), ntohs(segment.tuple.local_port),
		segment.flags, segment.seq, segment.ack, segment.window, segment.length,
		lost ? " lost" : "");
}

static void launch(struct link *link, int to, const struct frame *original)
{
	const struct link_faults *faults = &link->faults;
	bool lost = random_chance(&link->seed, faults->loss);
	struct list *before = link->frames[to].prev;
	struct frame *frame;

	if (link->traced)
		trace(link, to, original, lost);
	link->lost += lost;
	if (lost)
		return;
	frame = malloc(sizeof(*frame));
	require(frame);
	*frame = *original;
	frame->at = link->now + faults->delay;
	if (random_chance(&link->seed, faults->reordering))
		frame->at += random_below(&link->seed, 2 * faults->delay);
	if (random_chance(&link->seed, faults->corruption)) {
		uint32_t bit = random_below(&link->seed, 8 * (frame->length - ETHERNET_BYTES));

		frame->bytes[ETHERNET_BYTES + bit / 8] ^= 1 << bit % 8;
	}
	while (before != &link->frames[to] &&
	       container_of(before, struct frame, link)->at > frame->at)
		before = before->prev;
	list_append(before->next, &frame->link);
}

static void collect(struct link *link, int from)
{
	struct host *host = link->hosts[from];

	host_run(host);
	list_for_each(frame, &host->sent, struct frame, link) {
		launch(link, !from, frame);
		if (random_chance(&link->seed, link->faults.duplication))
			launch(link, !from, frame);
	}
	host_discard_frames(host);
}

/* One burst, of any size. */
static void deliver(struct link *link, int to)
{
	uint32_t count = 0, most = 1 + random_below(&link->seed, BURST);
	struct frame *frames[BURST];
	struct rx_frame burst[BURST];

	list_for_each(frame, &link->frames[to], struct frame, link) {
		if (frame->at > link->now || count == most)
			break;
		list_remove(&frame->link);
		frames[count] = frame;
		burst[count++] = (struct rx_frame){ frame->bytes, frame->length };
	}
	if (count)
		host_receive(link->hosts[to], burst, count);
	while (count)
		free(frames[--count]);
}

bool link_step(struct link *link, uint64_t limit)
{
	collect(link, 0);
	collect(link, 1);
	for (int side = 0; side < 2; side++) {
		const struct frame *next = list_first(&link->frames[side], struct frame, link);

		limit = min_of(limit, host_idle_time(link->hosts[side]));
		if (next)
			limit = min_of(limit, next->at - link->now);
	}
	if (limit == NEVER)
		return false;
	link->now += limit;
	for (int side = 0; side < 2; side++) {
		host_advance(link->hosts[side], limit);
		deliver(link, side);
	}
	return true;
}
