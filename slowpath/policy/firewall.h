/* Whether a network namespace has netfilter rules. */
#ifndef ACCEL_FIREWALL_H
#define ACCEL_FIREWALL_H

#include "common/daemons/counters.h"
#include "slowpath/policy/firewall_readers.h"
#include "slowpath/util/loop.h"

/* A zeroed firewall, before firewall_start(), reports no rules. */
struct firewall {
	struct nfnetlink *netfilter;
	struct stats *gauges;
	unsigned signals_seen; /* the count of SIGIO when the notifications were last read */
	enum filters overall;  /* of nftables and iptables together */
	bool rules_appeared;   /* for firewall_rules_appeared() */
	struct {
		enum filters found;
		struct evidence evidence;
		struct watch events;
		bool built_in;	     /* it may be part of the kernel, and not a module */
		bool changed;	     /* since the last reading */
		uint64_t rested_at;  /* a large rule set is not read again before this */
		uint64_t recheck_at; /* rules are read again then, even with no notification */
	} nftables;
	struct {
		enum filters found;
		struct evidence evidence;
		struct iptables_reader reader;
		uint64_t read_at;
	} iptables;
};

/* @netfilter belongs to the same namespace. The firewall's gauges are kept in @stats. */
bool firewall_start(struct firewall *firewall, struct nfnetlink *netfilter, struct stats *stats);

/*
 * Returns whether there are rules now. While nothing changes, it makes system calls only once in
 * each FILTERS_LAG.
 */
enum filters firewall_now(struct firewall *firewall);

/*
 * For the event loop. If accel has flows (@polls) and there are no rules, it also polls for changes
 * of which the kernel sends no notification. Returns when to call it again.
 */
uint64_t firewall_serve(struct firewall *firewall, uint64_t now, bool polls);

/* Whether rules have appeared, where there were none, since the last call. */
bool firewall_rules_appeared(struct firewall *firewall);

#endif
