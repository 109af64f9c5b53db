#include "slowpath/direct/pairs.h"

#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/message.h"
#include "common/daemons/system.h"
#include "slowpath/util/memfd.h"
#include "slowpath/util/sockets.h"

/*
 * A report is impossible if it claims more than this many bytes for each microsecond since the
 * grant, plus what the kernel's buffers may have held then.
 */
#define MOST_BYTES_PER_MICROSECOND (UINT64_C(256) * KIB)
#define MOST_BUFFERED_BYTES (UINT64_C(1024) * MIB)

#define MAPPED_BYTES offsetof(struct direct_rings, bytes)

static struct list *bucket_of(struct broker *broker, uint64_t cookie)
{
	return &broker->ends_by_cookie[cookie % DIRECT_BUCKETS];
}

struct pair_end *pairs_find(struct broker *broker, uint64_t cookie)
{
	list_for_each(end, bucket_of(broker, cookie), struct pair_end, hash_link) {
		if (end->proven.cookie == cookie)
			return end;
	}
	return NULL;
}

static struct direct_side *side_of(const struct pair_end *end)
{
	return &end->pair->sides[end - end->pair->ends];
}

static void charge(struct member *member, int ends)
{
	member->user->ends += ends;
	account_add_direct(member->user->account, ends, DIRECT_END_BYTES);
	member_count(member, connections_direct, ends);
}

static void count_hand_back(struct pair_end *end, enum reason reason)
{
	member_count(end->member, connections_handed_back, 1);
	member_add(end->member, STAT_handed_back_stdio + reason, 1);
}

/* Raises *@counted to @reported, and adds the difference to a counter. */
static void advance(struct member *member, enum stat_id id, uint64_t *counted, uint64_t reported)
{
	if (reported <= *counted)
		return;
	member_add(member, id, (int64_t)(reported - *counted));
	*counted = reported;
}

static bool is_possible(const struct pair *pair, uint64_t bytes, uint64_t now)
{
	return bytes <= MOST_BUFFERED_BYTES + (now - pair->granted_at) * MOST_BYTES_PER_MICROSECOND;
}

static void read_byte_counts(struct pair_end *end)
{
	struct direct_report *report = &side_of(end)->report;
	uint64_t by_ring = load_relaxed(&report->received_by_ring);
	uint64_t received = load_relaxed(&report->received), sent = load_relaxed(&report->sent);
	struct pair *pair = end->pair;

	if (pair->garbled)
		return;
	/* stack->now lags if acceld has been held up, so the clock has the last word. */
	if (!is_possible(pair, max_of(sent, received), pair->broker->stack->now) &&
	    !is_possible(pair, max_of(sent, received), clock_now())) {
		pair->garbled = true;
		member_count(end->member, direct_bad_reports, 1);
		return;
	}
	advance(end->member, STAT_tx_bytes, &end->sent, sent);
	advance(end->member, STAT_rx_bytes, &end->received, received);
	advance(end->member, STAT_direct_ring_bytes, &end->received_by_ring,
		min_of(by_ring, received));
}

/* Returns whether the report is final. */
static bool read_report(struct pair_end *end)
{
	struct direct_side *side = side_of(end);
	/* The side stores its report before the flag that announces it. */
	uint32_t flags = load_acquire(&side->flags);

	read_byte_counts(end);
	if (flags & (DIRECT_LEAVING | DIRECT_GONE) && !end->has_left) {
		uint32_t reason = load_relaxed(&side->report.left_for) - 1;

		end->has_left = true;
		if (reason < REASON_COUNT)
			count_hand_back(end, reason);
	}
	return flags & DIRECT_GONE;
}

static void release_end(struct pair_end *end)
{
	list_remove(&end->member_link);
	list_remove(&end->hash_link);
	id_return(&end->pair->broker->ends, end->index);
	charge(end->member, -1);
	end->member = NULL;
}

static void free_if_unused(struct pair *pair)
{
	if (pair->ends[0].member || pair->ends[1].member)
		return;
	for (uint32_t side = 0; side < 2; side++) {
		if (id_owner(&pair->broker->ends, pair->ends[side].index) == &pair->ends[side])
			id_return(&pair->broker->ends, pair->ends[side].index);
	}
	if (pair->sides)
		munmap(pair->sides, MAPPED_BYTES);
	list_remove(&pair->link);
	pair->broker->pair_count--;
	free(pair);
}

static void set_revoked(struct pair *pair)
{
	pair->revoked = true;
	atomic_fetch_or(&pair->sides[0].flags, DIRECT_REVOKED);
	atomic_fetch_or(&pair->sides[1].flags, DIRECT_REVOKED);
}

void pair_finish_end(struct pair_end *end)
{
	read_report(end);
	if (!end->has_left)
		set_revoked(end->pair);
	release_end(end);
	free_if_unused(end->pair);
}

void pair_collect(struct pair *pair)
{
	for (struct pair_end *end = pair->ends; end < pair->ends + 2; end++) {
		if (end->member && read_report(end))
			release_end(end);
	}
	free_if_unused(pair);
}

void pairs_collect(struct broker *broker, uint32_t count)
{
	/* Each pair moves to the end of the list, where the count keeps it from a second visit. */
	count = min_of(count, broker->pair_count);
	list_for_each(pair, &broker->pairs, struct pair, link) {
		if (!count--)
			return;
		list_remove(&pair->link);
		list_append(&broker->pairs, &pair->link);
		pair_collect(pair);
	}
}

void pairs_finish_deserted(struct broker *broker)
{
	list_for_each(pair, &broker->pairs, struct pair, link) {
		struct pair_end *end = &pair->ends[!pair->ends[0].member];
		const struct pair_end *peer = pair_other_end(end);
		bool was_deserted = pair->was_deserted;

		pair->was_deserted = !peer->member;
		if (!was_deserted)
			continue;
		if (load_relaxed(&side_of(peer)->written) !=
		    load_relaxed(&side_of(end)->consumed)) {
			if (diag_is_held(&broker->netdev->netns->diag, &end->proven.tuple,
					 end->proven.cookie))
				continue;
			if (!end->rescued)
				broker->stranded[broker->stranded_count++ % MAX_STRANDED] =
					(struct stranded_reader){ end->proven, peer->proven };
		}
		pair_finish_end(end);
	}
}

void pair_revoke(struct pair *pair, enum reason reason)
{
	for (struct pair_end *end = pair->ends; end < pair->ends + 2; end++) {
		if (end->member)
			read_report(end);
		if (end->member && !end->has_left)
			count_hand_back(end, reason);
		end->has_left = true;
	}
	set_revoked(pair);
}

/* Grants leave a quarter of the send buffer free, since a client whose reply fails is dropped. */
static bool has_room_for_grant(const struct member *member)
{
	int queued;

	return !ioctl(member->control, SIOCOUTQ, &queued) &&
	       queued < socket_option(member->control, SO_SNDBUF) / 4 * 3;
}

/* Sends the rings to one side, and if that works, counts the end as that member's. */
static bool grant_end(struct pair *pair, uint32_t side, const struct offer *const offers[2],
		      int memory)
{
	const struct offer *offer = offers[side];
	struct pair_end *end = &pair->ends[side];
	struct member *member = offer->member;
	const struct control_message message = {
		.version = PROTOCOL_VERSION,
		.op = CONTROL_GRANT,
		.id = offer->id,
		.length = CONTROL_BODY_BYTES(grant),
		.grant = { offer->proven.cookie, side, (uint32_t)offers[!side]->member->serial },
	};

	if (message_send(member->control, &message, CONTROL_HEADER_BYTES + message.length,
			 &(struct fd_list){ 1, { memory } }, MSG_DONTWAIT) < 0)
		return false;
	end->member = member;
	list_append(&member->ends, &end->member_link);
	list_append(bucket_of(pair->broker, end->proven.cookie), &end->hash_link);
	charge(member, 1);
	member_count(member, connections_opened, 1);
	return true;
}

struct pair *pair_grant(const struct offer *const offers[2])
{
	struct broker *broker = offers[0]->member->broker;
	bool ready = has_room_for_grant(offers[0]->member) && has_room_for_grant(offers[1]->member);
	struct pair *pair = ready ? calloc(1, sizeof(*pair)) : NULL;
	int memory;

	if (!pair)
		return NULL;
	*pair = (struct pair){ .broker = broker, .granted_at = broker->stack->now };
	list_append(&broker->pairs, &pair->link);
	broker->pair_count++;
	for (uint32_t side = 0; side < 2; side++) {
		struct pair_end *end = &pair->ends[side];

		*end = (struct pair_end){ .pair = pair, .proven = offers[side]->proven };
		end->index = id_take(&broker->ends, end);
		ready &= end->index != 0;
	}
	memory = ready ? make_sealed_memory("accel-rings", sizeof(struct direct_rings)) : -1;
	pair->sides = memory < 0 ? NULL : map_shared(memory, MAPPED_BYTES);
	ready = pair->sides && grant_end(pair, 0, offers, memory);
	if (ready && !grant_end(pair, 1, offers, memory))
		pair_revoke(pair, REASON_peer);
	if (memory >= 0)
		close(memory);
	if (ready)
		return pair;
	free_if_unused(pair);
	return NULL;
}
