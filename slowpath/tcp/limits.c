#include "slowpath/tcp/limits.h"

/* The index of @user in limits->users, or user_count if the user has no limits of its own. */
static uint32_t place_of(const struct limits *limits, uid_t user)
{
	uint32_t place = 0;

	while (place < limits->user_count && limits->users[place].user != user)
		place++;
	return place;
}

bool limits_set(struct limits *limits, const uid_t *user, enum limit_kind kind, uint64_t value)
{
	struct limit_set *set = &limits->all;

	if (user) {
		uint32_t place = place_of(limits, *user);

		if (place == LIMITED_USERS_MAX)
			return false;
		limits->user_count = max_of(limits->user_count, place + 1);
		limits->users[place].user = *user;
		set = &limits->users[place].own;
	}
	set->given[kind] = true;
	set->values[kind] = value;
	return true;
}

uint64_t limits_get(const struct limits *limits, uid_t user, enum limit_kind kind)
{
	uint32_t place = place_of(limits, user);

	if (place < limits->user_count && limits->users[place].own.given[kind])
		return limits->users[place].own.values[kind];
	return limits->all.given[kind] ? limits->all.values[kind] : NO_LIMIT;
}

static bool is_limited(const struct limit_set *set, enum limit_kind kind)
{
	return set->given[kind] && set->values[kind] != NO_LIMIT;
}

bool limits_has_any(const struct limits *limits, enum limit_kind kind)
{
	bool found = is_limited(&limits->all, kind);

	for (uint32_t place = 0; place < limits->user_count; place++)
		found |= is_limited(&limits->users[place].own, kind);
	return found;
}
