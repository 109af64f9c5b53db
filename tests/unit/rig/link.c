#include "tests/unit/rig/link.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

void link_init(struct link *link, struct host *a, struct host *b, uint64_t seed)
{
	*link = (struct link){ .seed = seed, .traced = getenv("TRACE") };
	link_add(link, a);
	link_add(link, b);
}

void link_add(struct link *link, struct host *host)
{
	require(link->count < LINK_HOSTS);
	host->kernel_resets = true;
	list_init(&link->stations[link->count].frames);
	link->hosts[link->count++] = host;
}

void link_free(struct link *link)
{
	for (uint32_t i = 0; i < link->count; i++) {
		list_for_each(frame, &link->stations[i].frames, struct frame, link)
			free(frame);
	}
}

static uint32_t destination(const struct link *link, const struct frame *frame)
{
	uint32_t to = 0;

	while (memcmp(frame->bytes, &link->hosts[to]->shm->interfaces[0].mac, sizeof(struct mac)) !=
	       0)
		require(++to < link->count);
	return to;
}

/* Parses @frame into the segment as its sender saw it, but with the sender's MAC in peer_mac. */
static struct segment parse(const struct link *link, uint32_t to, const struct frame *frame)
{
	struct segment segment = { 0 };

	require(wire_parse(frame->bytes, frame->length, &link->hosts[to]->shm->interfaces[0].mac,
			   CHECKSUM_VERIFIED, &segment) == WIRE_TCP);
	segment.tuple = tuple_reversed(&segment.tuple);
	return segment;
}

static void rewrite(const struct link *link, uint32_t to, struct frame *frame,
		    struct segment *segment)
{
	const struct mac sender = segment->peer_mac;
	struct frame rewritten;

	segment->peer_mac = link->hosts[to]->shm->interfaces[0].mac;
	frame_build(&rewritten, &sender, segment);
	frame->length = rewritten.length;
	memcpy(frame->bytes, rewritten.bytes, rewritten.length);
}

static void strip_options(const struct link *link, uint32_t to, struct frame *frame)
{
	struct segment segment = parse(link, to, frame);

	if (!(segment.flags & SEG_SYN))
		return;
	segment.options &= ~link->faults.stripped;
	rewrite(link, to, frame, &segment);
}

static void mark(struct link *link, uint32_t to, struct frame *frame)
{
	struct segment segment = parse(link, to, frame);

	if (!(segment.tos & ECN_MASK))
		return;
	segment.tos |= ECN_MARKED;
	rewrite(link, to, frame, &segment);
	link->marked++;
}

static void trace(const struct link *link, uint32_t to, const struct frame *frame, bool lost)
{
	struct segment segment = parse(link, to, frame);

	fprintf(stderr, "%" PRIu64 " %u > %u flags %02x seq %u ack %u window %u length %u%s\n",
		link->now, ntohs(segment.tuple.local_port), ntohs(segment.tuple.remote_port),
		segment.flags, segment.seq, segment.ack, segment.window, segment.length,
		lost ? " lost" : "");
}

static void propagate(struct link *link, struct station *station, struct frame *frame)
{
	struct link_faults *faults = &link->faults;
	struct list *before = station->frames.prev;

	if (faults->delay_changes && random_below(&link->seed, 1000) < faults->delay_changes)
		faults->delay =
			20 + random_below(&link->seed, SECOND >> random_below(&link->seed, 12));
	frame->at = line_carry(&station->down, link->now, frame->length) + faults->delay;
	if (faults->keeps_order && before != &station->frames)
		frame->at = max_of(frame->at, container_of(before, struct frame, link)->at);
	if (random_chance(&link->seed, faults->reordering))
		frame->at += random_below(&link->seed, 2 * faults->delay);
	if (random_chance(&link->seed, faults->corruption)) {
		uint32_t bit = random_below(&link->seed, 8 * (frame->length - ETHERNET_BYTES));

		frame->bytes[ETHERNET_BYTES + bit / 8] ^= 1 << bit % 8;
	}
	while (before != &station->frames &&
	       container_of(before, struct frame, link)->at > frame->at)
		before = before->prev;
	list_append(before->next, &frame->link);
}

/* Forwards or drops @frame, and takes ownership of it. */
static void switch_frame(struct link *link, struct frame *frame)
{
	uint32_t to = destination(link, frame);
	const struct line *line = &link->stations[to].down;
	uint32_t backlog = line_backlog(line, link->now);
	bool lost = random_chance(&link->seed, link->faults.loss);
	/*
	 * A switch's buffer is made of cells, so a short frame overflows whenever a long one would.
	 */
	bool overflows = line->buffer && backlog + FRAME_MAX > line->buffer;

	if (link->traced)
		trace(link, to, frame, lost || overflows);
	link->lost += lost;
	link->overflowed += overflows;
	if (lost || overflows) {
		free(frame);
		return;
	}
	if (link->faults.stripped)
		strip_options(link, to, frame);
	if (line->mark_above && backlog > line->mark_above)
		mark(link, to, frame);
	propagate(link, &link->stations[to], frame);
}

static void collect(struct link *link, uint32_t from)
{
	struct line *line = &link->stations[from].up;
	struct frame *frame;

	while (line_free_at(line) <= link->now && (frame = host_take_frame(link->hosts[from]))) {
		line_carry(line, link->now, frame->length);
		if (random_chance(&link->seed, link->faults.duplication)) {
			struct frame *copy = malloc(sizeof(*copy));

			require(copy);
			*copy = *frame;
			switch_frame(link, copy);
		}
		switch_frame(link, frame);
	}
}

/* Delivers one burst of a random size to host @to. Returns whether any frame was due. */
static bool deliver(struct link *link, uint32_t to)
{
	struct frame *frames[BURST];
	struct rx_frame burst[BURST];
	uint32_t count = 0, most = 0;

	list_for_each(frame, &link->stations[to].frames, struct frame, link) {
		if (frame->at > link->now)
			break;
		most = most ?: 1 + random_below(&link->seed, BURST);
		if (count == most)
			break;
		list_remove(&frame->link);
		frames[count] = frame;
		burst[count++] = (struct rx_frame){ frame->bytes, frame->length };
	}
	if (count)
		host_receive(link->hosts[to], burst, count);
	while (count)
		free(frames[--count]);
	return most;
}

static bool is_napping(const struct link *link, uint32_t index)
{
	return link->now < link->stations[index].naps_until;
}

static uint64_t time_to_event(const struct link *link, uint32_t index)
{
	const struct station *station = &link->stations[index];
	const struct frame *next = list_first(&station->frames, struct frame, link);
	uint64_t time = host_idle_time(link->hosts[index]);

	if (next)
		time = min_of(time, next->at - min_of(next->at, link->now));
	if (is_napping(link, index))
		time = station->naps_until - link->now;
	if (!list_is_empty(&link->hosts[index]->sent))
		time = min_of(time, line_free_at(&station->up) - link->now);
	return time;
}

static void run_host(struct link *link, uint32_t index)
{
	if (is_napping(link, index))
		return;
	host_run(link->hosts[index]);
	while (deliver(link, index) && link->faults.longest_nap)
		continue;
	if (link->faults.longest_nap)
		link->stations[index].naps_until =
			link->now + 1 + random_below(&link->seed, link->faults.longest_nap);
}

bool link_step(struct link *link, uint64_t limit)
{
	/* Start at a random host, so that none is always the first to reach a full queue. */
	uint32_t index = random_below(&link->seed, link->count);

	for (uint32_t i = 0; i < link->count; i++) {
		index = index + 1 < link->count ? index + 1 : 0;
		if (!is_napping(link, index))
			host_run(link->hosts[index]);
		collect(link, index);
	}
	for (uint32_t i = 0; i < link->count; i++)
		limit = min_of(limit, time_to_event(link, i));
	if (limit == NEVER)
		return false;
	link->now += limit;
	for (uint32_t i = 0; i < link->count; i++) {
		link->hosts[i]->now += limit;
		run_host(link, i);
	}
	return true;
}
