/* Applies the operator's policy to direct connections: the firewall, and the limits on users. */
#ifndef ACCEL_VERDICT_H
#define ACCEL_VERDICT_H

#include "slowpath/direct/pairs.h"

/* Whether the two ends may have rings now. A refusal is counted for the second, which has asked. */
bool verdict_allows_grant(const struct offer *const offers[2]);

/* Why the rings of @pair must be revoked, or NO_OBJECTION. */
enum reason verdict_on_pair(struct pair *pair);

#endif
