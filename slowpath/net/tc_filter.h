/*
 * accel's filter at an interface's tc ingress hook. It has the last priority, so every other
 * program there runs before it. It is not a tcx link, since those run before all filters.
 */
#ifndef ACCEL_TC_FILTER_H
#define ACCEL_TC_FILTER_H

#include "slowpath/util/netlink.h"

#define TC_FILTER_HANDLE 0xacce1

/*
 * Attaches @program in place of any filter that an earlier acceld has left. Sets *@made_qdisc if
 * the interface had no qdisc for it. Returns false with errno set.
 */
bool tc_filter_attach(int ifindex, int program, bool *made_qdisc);
/* With @with_qdisc, also removes the qdisc unless it has other filters. */
void tc_filter_detach(struct netlink *rtnetlink, int ifindex, bool with_qdisc);

/* Whether the interface has @program as accel's filter. */
bool tc_filter_is(int ifindex, int program);
/* Whether the interface has the filter of an acceld that still runs. */
bool tc_filter_is_in_use(int ifindex);

/* Whether the interface has any tc filter or tcx program, in either direction. */
bool tc_has_programs(struct netlink *rtnetlink, int ifindex);

#endif
