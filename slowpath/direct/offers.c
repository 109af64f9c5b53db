#include "slowpath/direct/offers.h"

#include <stdlib.h>

static struct list *bucket_of(struct broker *broker, const struct tuple *tuple)
{
	return &broker->offers_by_tuple[tuple_hash(broker->stack->shm, tuple) % DIRECT_BUCKETS];
}

static void count(struct member *member, int change)
{
	member->broker->offer_count += change;
	member->user->offers += change;
	member_count(member, direct_offers_waiting, change);
}

bool offers_add(const struct offer *offer)
{
	struct member *member = offer->member;
	struct broker *broker = member->broker;
	bool has_room = broker->offer_count < MAX_OFFERS && member->user->offers < OFFERS_PER_USER;
	struct offer *kept = has_room ? malloc(sizeof(*kept)) : NULL;

	if (!kept)
		return false;
	*kept = *offer;
	kept->expires = broker->stack->now + OFFER_LIFE;
	list_append(&broker->offers, &kept->link);
	list_append(&member->offers, &kept->member_link);
	list_append(bucket_of(broker, &kept->proven.tuple), &kept->hash_link);
	count(member, 1);
	return true;
}

struct offer *offers_find(struct broker *broker, const struct tuple *tuple)
{
	struct list *bucket = bucket_of(broker, tuple);

	list_for_each(offer, bucket, struct offer, hash_link) {
		if (!memcmp(&offer->proven.tuple, tuple, sizeof(*tuple)))
			return offer;
	}
	return NULL;
}

void offers_remove(struct offer *offer)
{
	if (!offer)
		return;
	list_remove(&offer->link);
	list_remove(&offer->member_link);
	list_remove(&offer->hash_link);
	count(offer->member, -1);
	free(offer);
}

uint64_t offers_expire(struct broker *broker, uint64_t now)
{
	list_for_each(offer, &broker->offers, struct offer, link) {
		if (offer->expires > now)
			return offer->expires;
		member_count(offer->member, direct_offers_expired, 1);
		offers_remove(offer);
	}
	return NEVER;
}
