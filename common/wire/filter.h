/* Runs the classic BPF into which libpcap compiles a tcpdump expression. */
#ifndef ACCEL_FILTER_H
#define ACCEL_FILTER_H

#include <linux/filter.h>

#include "common/base/base.h"

/*
 * Returns how many bytes of the frame to keep, or 0. The code needs no checking, and may change
 * while it runs: each step is read once, none is run twice, and one that is not valid returns 0.
 */
uint32_t filter_run(const struct sock_filter *code, uint32_t steps, const uint8_t *frame,
		    uint32_t length);

#endif
