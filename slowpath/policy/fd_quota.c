#include "slowpath/policy/fd_quota.h"

#include <stdlib.h>

#include "slowpath/daemon.h"

#define TIMES_WHAT_IS_LEFT 3

/* A user's processes in one bucket share their limit, which is far above what they need. */
#define PROCESS_BUCKETS 4093u

struct holding {
	struct list link;
	uid_t user;
	uint32_t held[FD_QUOTA_KINDS];
	uint32_t connections[1 + PROCESS_BUCKETS];
};

static struct charge {
	struct holding *holding; /* or NULL */
	uint16_t bucket;	 /* or 0 */
	uint8_t kind;
} * charges;
static size_t charge_count;

static struct list holdings = { &holdings, &holdings };
static struct holding everyone;

static uint16_t bucket_of(pid_t process)
{
	return process > 0 ? 1 + (uint32_t)process % PROCESS_BUCKETS : 0;
}

static struct holding *find_holding(uid_t user)
{
	list_for_each(holding, &holdings, struct holding, link) {
		if (holding->user == user)
			return holding;
	}
	return NULL;
}

static uint32_t descriptors_of(const struct holding *holding)
{
	uint32_t count = holding->held[FD_QUOTA_PROGRAM];

	for (int kind = 0; kind < FD_QUOTA_KINDS; kind++)
		count += holding->held[kind];
	return count;
}

static bool is_fair(uint32_t own, uint32_t all, uint32_t limit)
{
	return own < TIMES_WHAT_IS_LEFT * (uint64_t)(limit - min_of(all, limit));
}

static bool user_may_have(const struct holding *holding, enum fd_quota_kind kind)
{
	uint32_t limit = kind == FD_QUOTA_PROGRAM    ? MAX_PROGRAMS - 1
			 : kind == FD_QUOTA_DOORBELL ? acceld.descriptor_limit / 8
						     : acceld.descriptor_limit;

	return is_fair(holding->held[kind], everyone.held[kind], limit) &&
	       is_fair(descriptors_of(holding), descriptors_of(&everyone), acceld.descriptor_limit);
}

bool fd_quota_allows(enum fd_quota_kind kind, uid_t user, pid_t process)
{
	const struct holding *holding = user || process > 0 ? find_holding(user) : NULL;
	bool allowed = !holding || ((!user || user_may_have(holding, kind)) &&
				    (process <= 0 || holding->connections[bucket_of(process)] <
							     CONNECTIONS_PER_PROCESS));

	stat_add(acceld.stack.stats, control_over_share, !allowed);
	return allowed;
}

static bool make_room_for(size_t fd)
{
	size_t count = 2 * fd + 64;
	struct charge *grown;

	if (fd < charge_count)
		return true;
	grown = reallocarray(charges, count, sizeof(*charges));
	if (!grown)
		return false;
	memset(grown + charge_count, 0, (count - charge_count) * sizeof(*grown));
	charges = grown;
	charge_count = count;
	return true;
}

static struct holding *open_holding(uid_t user)
{
	struct holding *holding = find_holding(user);

	if (!holding && (holding = calloc(1, sizeof(*holding)))) {
		holding->user = user;
		list_append(&holdings, &holding->link);
	}
	return holding;
}

static void count(const struct charge *charge, int change)
{
	charge->holding->held[charge->kind] += (uint32_t)change;
	everyone.held[charge->kind] += (uint32_t)change;
	charge->holding->connections[charge->bucket] += (uint32_t)change;
}

void fd_quota_charge(int fd, enum fd_quota_kind kind, uid_t user, pid_t process)
{
	fd_quota_release(fd);
	if (fd < 0 || !make_room_for((size_t)fd))
		return;
	charges[fd] = (struct charge){ open_holding(user), bucket_of(process), (uint8_t)kind };
	if (charges[fd].holding)
		count(&charges[fd], 1);
}

void fd_quota_release(int fd)
{
	struct holding *holding = (size_t)fd < charge_count ? charges[fd].holding : NULL;

	if (!holding)
		return;
	count(&charges[fd], -1);
	charges[fd].holding = NULL;
	if (!descriptors_of(holding)) {
		list_remove(&holding->link);
		free(holding);
	}
}
