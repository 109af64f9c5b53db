/* The readers of nftables and of legacy iptables, for firewall.c. */
#ifndef ACCEL_FIREWALL_READERS_H
#define ACCEL_FIREWALL_READERS_H

#include "slowpath/policy/filters.h"
#include "slowpath/util/nfnetlink.h"

/* For the log: where a rule was found, or what failed. */
struct evidence {
	char text[160];
	int error;
};

/*
 * firewall_module.c. If this is false, nftables has no rules until it appears in /sys/module. @root
 * is "" except in tests.
 */
bool nftables_may_be_built_in(const char *root, const char *release);

/* firewall_nftables.c. The first returns a socket that is readable after each change, or -errno. */
int nftables_subscribe(void);
enum filters nftables_read(struct nfnetlink *netfilter, struct evidence *evidence);

/* firewall_iptables.c: the legacy tables of IPv4 and IPv6. */
struct iptables_reader {
	struct iptables_family {
		const char *tool, *list_path;
		int domain, level;
		size_t entry_size;
		/* Each is -1 until it is needed. It then stays open, which makes a reading cheap.
		 */
		int list, socket;
	} families[2];
};

void iptables_init(struct iptables_reader *reader);
enum filters iptables_read(struct iptables_reader *reader, struct evidence *evidence);

#endif
