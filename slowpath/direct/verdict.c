#include "slowpath/direct/verdict.h"

#include "common/daemons/capture_writer.h"

/* One end, as the policy sees it. @member is NULL if that end has left the rings. */
struct party {
	struct member *member;
	const struct proven_end *proven;
};

static enum reason judge(struct broker *broker, struct party party, enum approach approach)
{
	if (!broker->stack->admission)
		return NO_OBJECTION;
	return admission_judge(broker->admission, party.member ? &party.member->cgroups : NULL,
			       &party.proven->tuple, approach);
}

/*
 * Which end accepted decides whether allow-in or allow-out applies to it. If the two sockets do not
 * tell, or disagree, the connection must be allowed either way.
 */
static enum reason objection_of_filters(struct broker *broker, const struct party parties[2])
{
	bool has_accepted[2];
	enum reason reason = NO_OBJECTION;

	for (int side = 0; side < 2; side++)
		has_accepted[side] = parties[side].proven->role == ROLE_ACCEPTED ||
				     parties[!side].proven->role == ROLE_CONNECTED;
	for (int server = 0; server < 2 && reason == NO_OBJECTION; server++) {
		if (has_accepted[!server] && !has_accepted[server])
			continue;
		reason = judge(broker, parties[server], APPROACH_IN);
		if (reason == NO_OBJECTION)
			reason = judge(broker, parties[!server], APPROACH_LOCAL_OUT);
	}
	return reason;
}

static enum reason objection_to(struct broker *broker, const struct party parties[2])
{
	for (int side = 0; side < 2; side++) {
		const struct member *member = parties[side].member;

		if (member && account_is_rationed(member->user->account))
			return REASON_bandwidth;
	}
	return objection_of_filters(broker, parties);
}

/* Whether the capture's filter matches a segment of data, as `lo` would carry it from @party. */
static bool matches(const struct capture *capture, struct party party)
{
	const struct segment segment = { .tuple = party.proven->tuple,
					 .flags = SEG_ACK | SEG_PSH,
					 .length = 1,
					 .payload = (const uint8_t *)"" };
	uint32_t steps = min_of(load_acquire(&capture->area->filter_steps), MAX_FILTER_STEPS);
	uint8_t frame[FRAME_MAX];

	return filter_run(capture->area->filter, steps, frame,
			  wire_write_frame(frame, &(struct mac){ { 0 } }, &segment));
}

static bool may_see(const struct capture *capture, struct party party)
{
	return capture->user == ROOT_USER ||
	       (party.member && party.member->user->id == capture->user);
}

static bool is_captured(struct broker *broker, const struct party parties[2], uint32_t which)
{
	for_each_bit(slot, which) {
		const struct capture *capture = &broker->stack->captures.each[slot];

		if ((may_see(capture, parties[0]) || may_see(capture, parties[1])) &&
		    (matches(capture, parties[0]) || matches(capture, parties[1])))
			return true;
	}
	return false;
}

#define PARTIES_OF(pair)                                                               \
	((const struct party[2]){ { (pair)->ends[0].member, &(pair)->ends[0].proven }, \
				  { (pair)->ends[1].member, &(pair)->ends[1].proven } })

bool verdict_is_captured(struct pair *pair, uint32_t which)
{
	return is_captured(pair->broker, PARTIES_OF(pair), which);
}

enum reason verdict_on_pair(struct pair *pair)
{
	return objection_to(pair->broker, PARTIES_OF(pair));
}

/* The counter of the limit that leaves no room for the two ends, or STAT_COUNT. */
static enum stat_id limit_reached(struct broker *broker, const struct party parties[2])
{
	uint32_t ends = parties[0].member->user == parties[1].member->user ? 2 : 1;
	enum stat_id limit = STAT_COUNT;

	if (broker->pair_count >= MAX_DIRECT_CONNECTIONS)
		return STAT_kernel_at_limit;
	for (int side = 0; side < 2 && limit == STAT_COUNT; side++) {
		const struct direct_user *user = parties[side].member->user;

		if (user->id != ROOT_USER && user->ends + ends > DIRECT_ENDS_PER_USER)
			return STAT_kernel_at_limit;
		limit = account_refusal_of_direct(user->account, ends, DIRECT_END_BYTES);
	}
	return limit;
}

bool verdict_allows_grant(const struct offer *const offers[2])
{
	const struct party parties[2] = { { offers[0]->member, &offers[0]->proven },
					  { offers[1]->member, &offers[1]->proven } };
	struct broker *broker = offers[0]->member->broker;
	enum reason objection = is_captured(broker, parties, broker->stack->captures.active)
					? REASON_capture
					: objection_to(broker, parties);
	enum stat_id refusal = objection == NO_OBJECTION ? limit_reached(broker, parties)
							 : STAT_kernel_stdio + objection;

	/*
	 * Connections that have ended since the last sweep may be in the way. Reading a report
	 * takes well under a microsecond, so this pace bounds what a flood of offers can cost.
	 */
	if (objection == NO_OBJECTION && refusal != STAT_COUNT &&
	    broker->stack->now - broker->collected_at >= broker->pair_count) {
		broker_collect(broker);
		refusal = limit_reached(broker, parties);
	}
	if (refusal != STAT_COUNT)
		member_add(offers[1]->member, refusal, 1);
	return refusal == STAT_COUNT;
}
