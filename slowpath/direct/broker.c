#include "slowpath/direct/broker.h"

#include <errno.h>

#include "slowpath/direct/verdict.h"

/* How often all reports are read, and the members' cgroups are checked for new filters. */
#define SWEEP_INTERVAL (500 * MILLISECOND)

/*
 * The mapping of a pair that has ended keeps all of its memory. So each grant also collects this
 * many pairs, and short connections cannot pile up between sweeps.
 */
#define COLLECTED_PER_GRANT 2

/* How long a drain waits for the final reports, and how often it looks for them. */
#define REPORT_WAIT (200 * MILLISECOND)
#define REPORT_INTERVAL (2 * MILLISECOND)

/* Legacy iptables sends no notification, and a new rule must apply within 50 ms. */
#define FIREWALL_INTERVAL (25 * MILLISECOND)

/* How often a new capture is checked for its filter. */
#define FILTER_INTERVAL (10 * MILLISECOND)

#define for_each_member(item, broker)                                                              \
	for (uint32_t item##_index = 1; item##_index <= (broker)->members.highest; item##_index++) \
		for (struct member *item = id_owner(&(broker)->members, item##_index); item;       \
		     (item) = NULL)

void broker_init(struct broker *broker)
{
	broker->members.limit = MAX_MEMBERS;
	broker->ends.limit = 2 * MAX_DIRECT_CONNECTIONS + 1;
	broker->next_hang_up = NEVER;
	list_init(&broker->users);
	list_init(&broker->offers);
	list_init(&broker->pairs);
	for (uint32_t bucket = 0; bucket < DIRECT_BUCKETS; bucket++) {
		list_init(&broker->offers_by_tuple[bucket]);
		list_init(&broker->ends_by_cookie[bucket]);
	}
}

static int refuse(struct member *member, enum stat_id counter, int result)
{
	member_add(member, counter, 1);
	return result;
}

int broker_inspect(struct member *member, int fd, struct proven_end *proven)
{
	member_count(member, direct_offers, 1);
	if (member->dismissed)
		return member->broker->stack->draining
			       ? refuse(member, STAT_kernel_stopping, -EAGAIN)
			       : -EAGAIN;
	if (fd < 0)
		return refuse(member, STAT_kernel_at_limit, -EAGAIN);
	switch (prove_end(member->broker->netdev, fd, proven)) {
	case PROOF_HOLDS:
		return 0;
	case PROOF_TOO_EARLY:
		return -EAGAIN;
	case PROOF_NOT_LOCAL:
		return refuse(member, STAT_kernel_not_local, CONTROL_USE_KERNEL);
	default:
		return refuse(member, STAT_kernel_unsuitable, CONTROL_USE_KERNEL);
	}
}

/* A socket has one set of rings at a time, so an offer ends those that it had before. */
static void end_earlier_rings(struct broker *broker, uint64_t cookie)
{
	struct pair_end *end = pairs_find(broker, cookie);

	if (end)
		pair_collect(end->pair);
	end = pairs_find(broker, cookie);
	if (!end)
		return;
	pair_revoke(end->pair, REASON_shared);
	pair_finish_end(end);
}

static int pair_up(struct offer *first, const struct offer *second)
{
	const struct offer *const offers[2] = { first, second };
	struct broker *broker = first->member->broker;

	pairs_collect(broker, COLLECTED_PER_GRANT);
	if (!verdict_allows_grant(offers))
		return -EAGAIN;
	if (!pair_grant(offers))
		return refuse(second->member, STAT_kernel_at_limit, -EAGAIN);
	if (broker->admission->firewall->overall == FILTERS_NONE)
		broker->firewall_seen = FILTERS_NONE;
	if (first->member->user != second->member->user ||
	    first->proven.owner != second->proven.owner)
		first->member->exposed = second->member->exposed = true;
	offers_remove(first);
	return 0;
}

int broker_offer(struct member *member, const struct proven_end *proven, uint32_t id)
{
	const struct offer offer = { .member = member, .proven = *proven, .id = id };
	const struct tuple mirrored = tuple_reversed(&proven->tuple);
	struct broker *broker = member->broker;
	struct offer *other;

	offers_remove(offers_find(broker, &proven->tuple));
	end_earlier_rings(broker, proven->cookie);
	if (account_is_rationed(member->user->account))
		return refuse(member, STAT_kernel_bandwidth, -EAGAIN);
	admission_follow(broker->admission, &member->cgroups, member->pid, &member->followed_at,
			 false);
	other = offers_find(broker, &mirrored);
	/* That socket may have been closed since, and its tuple given to another. */
	if (other && proof_still_holds(broker->netdev, &other->proven))
		return pair_up(other, &offer);
	offers_remove(other);
	return offers_add(&offer) ? 0 : refuse(member, STAT_kernel_at_limit, -EAGAIN);
}

void broker_withdraw(struct member *member, uint32_t id)
{
	list_for_each(offer, &member->offers, struct offer, member_link) {
		if (offer->id == id)
			offers_remove(offer);
	}
}

void broker_collect(struct broker *broker)
{
	broker->collected_at = broker->stack->now;
	pairs_collect(broker, broker->pair_count);
}

/* Revokes all of a member's rings, and has its control connection ended within @patience. */
static void dismiss(struct member *member, enum reason reason, uint64_t patience)
{
	struct broker *broker = member->broker;

	if (member->dismissed)
		return;
	member->dismissed = true;
	member->hang_up_at = broker->stack->now + patience;
	broker->next_hang_up = broker->stack->now;
	list_for_each(offer, &member->offers, struct offer, member_link)
		offers_remove(offer);
	list_for_each(end, &member->ends, struct pair_end, member_link)
		pair_revoke(end->pair, reason);
}

static void hang_up_on_dismissed(struct broker *broker, uint64_t now)
{
	broker_collect(broker);
	broker->next_hang_up = NEVER;
	for_each_member(member, broker) {
		if (member->hang_up_at == NEVER)
			continue;
		if (now < member->hang_up_at && !list_is_empty(&member->ends)) {
			broker->next_hang_up = now + REPORT_INTERVAL;
			continue;
		}
		list_for_each(end, &member->ends, struct pair_end, member_link)
			pair_finish_end(end);
		/* The server reads the end of the stream, and drops the client. */
		shutdown(member->control, SHUT_RDWR);
		member->hang_up_at = NEVER;
	}
}

void broker_drain(struct broker *broker)
{
	for_each_member(member, broker)
		dismiss(member, REASON_stopping, REPORT_WAIT);
}

bool broker_is_draining(const struct broker *broker)
{
	return broker->next_hang_up != NEVER;
}

static void revoke_refused(struct broker *broker)
{
	list_for_each(pair, &broker->pairs, struct pair, link) {
		enum reason objection = pair->revoked ? NO_OBJECTION : verdict_on_pair(pair);

		if (objection != NO_OBJECTION)
			pair_revoke(pair, objection);
	}
}

/*
 * A hostile peer can clear DIRECT_REVOKED, or forge DIRECT_GONE so that acceld forgets the pair. It
 * cannot hide the end of the other's control connection, which also ends all rings. So when the
 * policy may have come to refuse something, the exposed members must offer their connections anew.
 */
static void dismiss_exposed(struct broker *broker)
{
	enum reason reason = broker->firewall_seen == FILTERS_PRESENT	? REASON_firewall
			     : broker->firewall_seen == FILTERS_UNKNOWN ? REASON_unknown_rules
									: NO_OBJECTION;

	if (reason == NO_OBJECTION &&
	    limits_has_any(&broker->admission->policy->limits, LIMIT_BANDWIDTH))
		reason = REASON_bandwidth;
	for_each_member(member, broker) {
		if (member->exposed && reason != NO_OBJECTION)
			dismiss(member, reason, 0);
	}
}

/*
 * Rings have no packets to capture. So once the reader of a capture has set its filter, the
 * connections that it matches go back to the kernel. Returns whether some capture has none yet.
 */
static bool apply_captures(struct broker *broker)
{
	const struct captures *captures = &broker->stack->captures;

	for_each_bit(slot, captures->active & ~broker->captures_applied) {
		struct capture_area *area = captures->each[slot].area;

		if (!load_acquire(&area->filter_steps))
			continue;
		list_for_each(pair, &broker->pairs, struct pair, link) {
			if (!pair->revoked && verdict_is_captured(pair, 1u << slot))
				pair_revoke(pair, REASON_capture);
		}
		broker->captures_applied |= 1u << slot;
		store_release(&area->direct_revoked, true);
	}
	return captures->active & ~broker->captures_applied;
}

void broker_review(struct broker *broker)
{
	broker->policy_changed = true;
}

/* Returns when to look again. */
static uint64_t watch_firewall(struct broker *broker, uint64_t now)
{
	struct firewall *firewall = broker->admission->firewall;
	uint64_t deadline = firewall_serve(firewall, now, true);

	if (!broker->pair_count || firewall->overall != FILTERS_NONE)
		return deadline;
	if (now >= broker->next_firewall_check) {
		broker->next_firewall_check = now + FIREWALL_INTERVAL;
		firewall_now(firewall);
	}
	return min_of(deadline, broker->next_firewall_check);
}

uint64_t broker_serve(struct broker *broker, uint64_t now)
{
	struct firewall *firewall = broker->admission->firewall;
	uint64_t deadline = offers_expire(broker, now);

	if (ids_in_use(&broker->members))
		deadline = min_of(deadline, watch_firewall(broker, now));
	if (broker->policy_changed || broker->firewall_seen != firewall->overall) {
		broker->policy_changed = false;
		broker->firewall_seen = firewall->overall;
		revoke_refused(broker);
		dismiss_exposed(broker);
		/* If the broker was the first to find a rule, admission_serve() must see it too. */
		deadline = now;
	}
	if (apply_captures(broker))
		deadline = min_of(deadline, now + FILTER_INTERVAL);
	if (broker->pair_count && now >= broker->next_sweep) {
		broker->next_sweep = now + SWEEP_INTERVAL;
		broker_collect(broker);
		pairs_finish_deserted(broker);
		revoke_refused(broker);
	}
	if (now >= broker->next_hang_up) {
		hang_up_on_dismissed(broker, now);
		/* A drain may have been waiting for this. */
		if (!broker_is_draining(broker))
			deadline = now;
	}
	return min_of(min_of(deadline, broker->next_hang_up),
		      broker->pair_count ? broker->next_sweep : NEVER);
}
