/*
 * acceld's records of the connections that have rings. Either side can write all of the rings'
 * memory, so what is read there only feeds counters and tells when a record can be freed.
 */
#ifndef ACCEL_PAIRS_H
#define ACCEL_PAIRS_H

#include "common/abi/direct_rings.h"
#include "slowpath/direct/offers.h"

/* What each end counts against its user's limit on memory. */
#define DIRECT_END_BYTES (sizeof(struct direct_rings) / 2)

struct pair_end {
	struct pair *pair;
	/* NULL once this side has unmapped the rings, or its control connection has ended. */
	struct member *member;
	struct proven_end proven;
	uint32_t index; /* in broker->ends */
	struct list member_link, hash_link;
	/* How much of its report the counters have. */
	uint64_t sent, received, received_by_ring;
	bool has_left; /* it is closing, or its hand-back has been counted */
	bool rescued;
};

/* One takeover of one connection. It is freed when neither end has a member. */
struct pair {
	struct broker *broker;
	struct direct_side *sides; /* the rings' first page, which is all that acceld maps */
	struct pair_end ends[2];
	uint64_t granted_at;
	bool revoked;
	bool was_deserted; /* at the last sweep, one end had no member */
	bool garbled;	   /* a report was impossible, so the byte counts are no longer read */
	struct list link;
};

static inline struct pair_end *pair_other_end(struct pair_end *end)
{
	return &end->pair->ends[end == end->pair->ends];
}

/* Describes an end that has a member, except for entry->entry. */
void pair_describe_end(const struct pair_end *end, struct socket_entry *entry);

/* Makes rings, and sends them to both members. Returns NULL if neither has got them. */
struct pair *pair_grant(const struct offer *const offers[2]);

/* The end that has rings for the socket with @cookie, or NULL. */
struct pair_end *pairs_find(struct broker *broker, uint64_t cookie);

/* Tells both sides to go back to the kernel, and counts those that were not leaving anyway. */
void pair_revoke(struct pair *pair, enum reason reason);

/* Each of these reads reports, and may free the pair. */
void pair_collect(struct pair *pair);
/* For an end that will report no more. Unless it has left the rings, the other must now. */
void pair_finish_end(struct pair_end *end);
/*
 * Finishes the ends that have outlived their peer since the last call, and have no use for their
 * rings. DIRECT_GONE cannot be relied on for those: a program that has not read its grant never
 * sets it, and a hostile peer can clear it.
 */
void pairs_finish_deserted(struct broker *broker);

/* Collects the @count pairs that have waited longest for it. */
void pairs_collect(struct broker *broker, uint32_t count);

#endif
