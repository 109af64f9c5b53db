/* Applies the operator's policy to direct connections: the firewall, limits, and captures. */
#ifndef ACCEL_VERDICT_H
#define ACCEL_VERDICT_H

#include "slowpath/direct/pairs.h"

/* Whether the two ends may have rings now. A refusal is counted for the second, which has asked. */
bool verdict_allows_grant(const struct offer *const offers[2]);

/* Whether one of the captures in the slots @which would want this connection's packets. */
bool verdict_is_captured(struct pair *pair, uint32_t which);

/* Why the firewall or a limit needs the rings of @pair revoked, or NO_OBJECTION. */
enum reason verdict_on_pair(struct pair *pair);

#endif
