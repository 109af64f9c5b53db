/* The kernel's own part in a connection on loopback, seen past the shim. */
#pragma once

#include <stdint.h>

/* Pins this thread, and what it starts later, to its present CPU. */
void stay_on_this_cpu(void);
/*
 * Returns once the segments that this CPU has sent on loopback have arrived, and so have the
 * answers to them. A busy kernel may otherwise put them off. Call stay_on_this_cpu() first.
 */
void drain_loopback(void);

/* The payload that the kernel's socket has received so far. A ring's bytes are not among it. */
uint64_t kernel_received(int fd);
