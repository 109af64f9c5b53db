/* The offers that wait for their other end. There is at most one for each tuple. */
#ifndef ACCEL_OFFERS_H
#define ACCEL_OFFERS_H

#include "slowpath/direct/broker.h"

struct offer {
	struct member *member;
	struct proven_end proven;
	uint32_t id; /* the member's own, which the grant repeats */
	uint64_t expires;
	struct list link, member_link, hash_link;
};

/* Keeps a copy of @offer for OFFER_LIFE. Returns false at a limit. */
bool offers_add(const struct offer *offer);
struct offer *offers_find(struct broker *broker, const struct tuple *tuple);
/* @offer may be NULL. */
void offers_remove(struct offer *offer);
/* Removes the offers that have expired. Returns when the next one will. */
uint64_t offers_expire(struct broker *broker, uint64_t now);

#endif
