/* One direction of a cable, with the queue before it. Times are microseconds, as everywhere. */
#ifndef RIG_LINE_H
#define RIG_LINE_H

#include "common/base/base.h"

/* The preamble, the check sequence and the gap that go with each Ethernet frame. */
#define FRAMING_BYTES 24u

struct line {
	uint32_t megabits; /* Mbit/s; with 0, frames take no time */
	/*
	 * The bytes of queue beyond which the switch drops frames, and sets ECN marks. With 0 it
	 * never does.
	 */
	uint32_t buffer, mark_above;
	uint64_t busy_until_ns;
};

/* When the last queued frame will have left. */
static inline uint64_t line_free_at(const struct line *line)
{
	return line->busy_until_ns / 1000;
}

/* How many bytes are queued. */
static inline uint32_t line_backlog(const struct line *line, uint64_t now)
{
	uint64_t nanoseconds = line->busy_until_ns - min_of(line->busy_until_ns, now * 1000);

	return (uint32_t)(nanoseconds * line->megabits / 8000);
}

/* Queues a frame, and returns when it will have left. */
static inline uint64_t line_carry(struct line *line, uint64_t now, uint32_t length)
{
	if (!line->megabits)
		return now;
	line->busy_until_ns =
		max_of(line->busy_until_ns, now * 1000) +
		((length + FRAMING_BYTES) * 8000 + line->megabits - 1) / line->megabits;
	return line_free_at(line);
}

#endif
