/* What the operator allows: the part of the options that concerns programs and their peers. */
#ifndef ACCEL_POLICY_H
#define ACCEL_POLICY_H

#include "slowpath/policy/allow.h"
#include "slowpath/tcp/limits.h"

#define USERFAULTFD_USERS_MAX 64

/* A plain value, with no pointers: a reload reads a new one, and then copies it or drops it. */
struct policy {
	struct limits limits;
	struct allow_list allow_in, allow_out;
	uid_t userfaultfd_users[USERFAULTFD_USERS_MAX];
	uint32_t userfaultfd_user_count;
};

#endif
