/* What each user's programs may take from accel, as the operator has set it. */
#ifndef ACCEL_LIMITS_H
#define ACCEL_LIMITS_H

#include <sys/types.h>

#include "common/base/base.h"

#define LIMITED_USERS_MAX 256

enum limit_kind {
	LIMIT_CONNECTIONS,
	LIMIT_MEMORY,	 /* bytes */
	LIMIT_BANDWIDTH, /* bytes a second, in each direction */
	LIMIT_KINDS
};

#define NO_LIMIT UINT64_MAX

struct limit_set {
	bool given[LIMIT_KINDS];
	uint64_t values[LIMIT_KINDS];
};

/* A zeroed struct sets no limit on anyone. */
struct limits {
	struct limit_set all;
	uint32_t user_count;
	struct user_limits {
		uid_t user;
		struct limit_set own;
	} users[LIMITED_USERS_MAX];
};

/*
 * Sets a limit for *@user, or for all users if @user is NULL. Returns false if more than
 * LIMITED_USERS_MAX users would have limits of their own.
 */
bool limits_set(struct limits *limits, const uid_t *user, enum limit_kind kind, uint64_t value);

/* Returns the user's own limit, or else the limit for all users, or else NO_LIMIT. */
uint64_t limits_get(const struct limits *limits, uid_t user, enum limit_kind kind);

/* Whether any user has a limit of @kind. */
bool limits_has_any(const struct limits *limits, enum limit_kind kind);

#endif
