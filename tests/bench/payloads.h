/*
 * The load client's payloads, and cheap ways to send them.
 *
 * Each is a window on one block of random bytes, at an offset that changes from request to request.
 * So making one costs nothing, and yet a stale or misplaced byte shows. But copying it into the
 * socket costs as much as a lean server's whole work, so there are two ways round that copy.
 */
#ifndef BENCH_PAYLOADS_H
#define BENCH_PAYLOADS_H

#include <sys/uio.h>

#include "common/base/base.h"

#define MESSAGE_PARTS 3

struct payload_settings {
	uint64_t size;
	uint64_t sendfile; /* from a memfd, which the kernel's sockets do by reference */
	uint64_t recycle;  /* from bytes once received, which accel's sockets do by reference */
};

void payloads_init(const struct payload_settings *settings);
struct iovec payload_random(void);

/* The block's @index'th payload. It is empty beyond the last, and without `recycle`. */
struct iovec payload_to_recycle(size_t index);

/* Where to receive @part, so that it is sent from there later. NULL if it is no payload. */
void *payload_recycled_at(const struct iovec *part);

/* Call it once every payload to recycle has been received. */
void payloads_use_recycled(void);

/* As writev. Any of the parts may be a payload, or the rest of one. */
ssize_t payloads_send(int fd, const struct iovec *parts, size_t count);

#endif
