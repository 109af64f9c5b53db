/* What the operator allows: the part of the options that concerns programs and their peers. */
#ifndef ACCEL_POLICY_H
#define ACCEL_POLICY_H

#include "slowpath/policy/allow.h"
#include "slowpath/tcp/limits.h"

/* A plain value, with no pointers: a reload reads a new one, and then copies it or drops it. */
struct policy {
	struct limits limits;
	struct allow_list allow_in, allow_out;
};

#endif
