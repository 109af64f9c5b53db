/* Lists of ports and of the networks at their far end, as in "80, 443 from 192.0.2.0/24". */
#ifndef ACCEL_ALLOW_H
#define ACCEL_ALLOW_H

#include "common/wire/address.h"

#define ALLOW_ENTRIES_MAX 1024u

enum allow_families {
	ALLOW_V4 = 1,
	ALLOW_V6 = 2,
};

/* One range of ports with one network. A zeroed list is empty. */
struct allow_list {
	uint32_t count;
	struct allow_entry {
		struct address network;
		uint16_t first_port, last_port; /* in host byte order */
		uint8_t prefix;			/* of the 128 bits, also for IPv4 */
		uint8_t families;
	} entries[ALLOW_ENTRIES_MAX];
};

/*
 * Adds any number of "PORTS @keyword NETWORKS". Returns NULL, or else leaves the list as it was and
 * returns what to write instead, which lasts until the next call.
 */
const char *allow_add(struct allow_list *list, const char *keyword, const char *text);

/* @port is in network byte order. */
bool allow_has(const struct allow_list *list, uint16_t port, const struct address *peer);

#endif
