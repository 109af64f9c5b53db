/*
 * Delivers a segment to a kernel socket through the loopback device. That needs no route to its
 * source, and works when the connection's own interface is down and its address has gone.
 */
#ifndef ACCEL_LOOPBACK_H
#define ACCEL_LOOPBACK_H

#include "common/base/base.h"

#define LOOPBACK_INDEX 1

struct loopback {
	int v4, v6; /* raw sockets, or -1 */
};

void loopback_open(struct loopback *loopback);

/* Takes an Ethernet frame. Returns false if the device is down, or the firewall has refused it. */
bool loopback_deliver(const struct loopback *loopback, const uint8_t *frame, uint32_t length);

#endif
