/*
 * Gives the kernel a frame that the XDP program took, and that is not accel's after all: a SYN for
 * another host, say, or one that finds accel at a limit.
 *
 * It goes into a tap whose filter moves it to the shared interface, so the kernel's firewall and
 * routes treat it as they would have. The tap, and with it the filter, ends with acceld.
 */
#ifndef ACCEL_INJECT_H
#define ACCEL_INJECT_H

#include "slowpath/net/netdev.h"

/* @program is the descriptor of give_back() in steer.bpf.c. Logs a failure. */
bool inject_open(struct netdev *netdev, int program);
bool inject(struct netdev *netdev, const uint8_t *frame, uint32_t length);

#endif
