#include "slowpath/policy/fd_quota.h"

#include <stdlib.h>

#include "common/daemons/shm.h"

#define TIMES_WHAT_IS_LEFT 3

/*
 * Processes are hashed into buckets. A user's processes in one bucket share one limit, which is far
 * above what they need.
 */
#define PROCESS_BUCKETS 4093u

/* What one user holds. `connections` is indexed by bucket, with 0 for no known process. */
struct holding {
	struct list link;
	uid_t user;
	uint32_t held[FD_QUOTA_KINDS];
	uint32_t connections[1 + PROCESS_BUCKETS];
};

struct fd_charge {
	struct holding *holding; /* or NULL */
	uint16_t bucket;	 /* or 0 */
	uint8_t kind;
};

void fd_quota_init(struct fd_quota *quota, uint32_t descriptor_limit, struct stats *stats)
{
	*quota = (struct fd_quota){ .descriptor_limit = descriptor_limit, .stats = stats };
	list_init(&quota->holdings);
}

static uint16_t bucket_of(pid_t process)
{
	return process > 0 ? 1 + (uint32_t)process % PROCESS_BUCKETS : 0;
}

static struct holding *find_holding(struct fd_quota *quota, uid_t user)
{
	list_for_each(holding, &quota->holdings, struct holding, link) {
		if (holding->user == user)
			return holding;
	}
	return NULL;
}

static uint32_t descriptors_of(const uint32_t held[FD_QUOTA_KINDS])
{
	/* A program counts twice: for its arena, and for its doorbell. */
	uint32_t count = held[FD_QUOTA_PROGRAM];

	for (int kind = 0; kind < FD_QUOTA_KINDS; kind++)
		count += held[kind];
	return count;
}

static bool is_fair(uint32_t own, uint32_t all, uint32_t limit)
{
	return own < TIMES_WHAT_IS_LEFT * (uint64_t)(limit - min_of(all, limit));
}

static bool user_may_have(struct fd_quota *quota, const struct holding *holding,
			  enum fd_quota_kind kind)
{
	uint32_t limit = kind == FD_QUOTA_PROGRAM    ? MAX_PROGRAMS - 1
			 : kind == FD_QUOTA_DOORBELL ? quota->descriptor_limit / 8
						     : quota->descriptor_limit;

	return is_fair(holding->held[kind], quota->held[kind], limit) &&
	       is_fair(descriptors_of(holding->held), descriptors_of(quota->held),
		       quota->descriptor_limit);
}

bool fd_quota_allows(struct fd_quota *quota, enum fd_quota_kind kind, uid_t user, pid_t process)
{
	const struct holding *holding = user || process > 0 ? find_holding(quota, user) : NULL;
	bool allowed = !holding || ((!user || user_may_have(quota, holding, kind)) &&
				    (process <= 0 || holding->connections[bucket_of(process)] <
							     CONNECTIONS_PER_PROCESS));

	stat_add(quota->stats, control_over_share, !allowed);
	return allowed;
}

bool fd_quota_has_room_for_socket(struct fd_quota *quota, uid_t user, int fd)
{
	const struct holding *holding = user ? find_holding(quota, user) : NULL;

	/* The kernel picks the lowest free number, so a high one means that few are left. */
	return (uint32_t)fd < quota->descriptor_limit / 8 * 7 &&
	       (!holding || user_may_have(quota, holding, FD_QUOTA_SOCKET));
}

static bool make_room_for(struct fd_quota *quota, size_t fd)
{
	size_t count = 2 * fd + 64;
	struct fd_charge *grown;

	if (fd < quota->charge_count)
		return true;
	grown = reallocarray(quota->charges, count, sizeof(*quota->charges));
	if (!grown)
		return false;
	memset(grown + quota->charge_count, 0, (count - quota->charge_count) * sizeof(*grown));
	quota->charges = grown;
	quota->charge_count = count;
	return true;
}

static struct holding *open_holding(struct fd_quota *quota, uid_t user)
{
	struct holding *holding = find_holding(quota, user);

	if (!holding && (holding = calloc(1, sizeof(*holding)))) {
		holding->user = user;
		list_append(&quota->holdings, &holding->link);
	}
	return holding;
}

static void count(struct fd_quota *quota, const struct fd_charge *charge, int change)
{
	charge->holding->held[charge->kind] += (uint32_t)change;
	quota->held[charge->kind] += (uint32_t)change;
	charge->holding->connections[charge->bucket] += (uint32_t)change;
}

void fd_quota_charge(struct fd_quota *quota, int fd, enum fd_quota_kind kind, uid_t user,
		     pid_t process)
{
	fd_quota_release(quota, fd);
	if (fd < 0 || !make_room_for(quota, (size_t)fd))
		return;
	quota->charges[fd] =
		(struct fd_charge){ open_holding(quota, user), bucket_of(process), (uint8_t)kind };
	if (quota->charges[fd].holding)
		count(quota, &quota->charges[fd], 1);
}

void fd_quota_release(struct fd_quota *quota, int fd)
{
	struct holding *holding =
		(size_t)fd < quota->charge_count ? quota->charges[fd].holding : NULL;

	if (!holding)
		return;
	count(quota, &quota->charges[fd], -1);
	quota->charges[fd].holding = NULL;
	if (!descriptors_of(holding->held)) {
		list_remove(&holding->link);
		free(holding);
	}
}
