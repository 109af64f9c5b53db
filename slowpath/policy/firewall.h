/* Whether this network namespace has netfilter rules. */
#ifndef ACCEL_FIREWALL_H
#define ACCEL_FIREWALL_H

#include "common/daemons/counters.h"
#include "slowpath/policy/filters.h"

/* Until this is called there are no rules. It keeps the firewall's gauges in @stats. */
bool firewall_start(struct stats *stats);

/* Takes in changes first. With none, it makes system calls only once in each FILTERS_LAG. */
enum filters firewall_now(void);

/*
 * For the event loop. While @watchful, it also looks for changes that are not announced. Returns
 * when to call it again.
 */
uint64_t firewall_serve(uint64_t now, bool watchful);

/* Whether there have come to be rules, where there were none, since the last call. */
bool firewall_take_closing(void);

#endif
