#include "tests/fuzz/harness/input.h"

#include <string.h>

#define MOST_STEPS 200

static const uint8_t *next;
static size_t left;

void input_begin(const uint8_t *data, size_t size)
{
	next = data;
	left = size;
}

void input_play(action_fn *const *actions, size_t count, action_fn *after)
{
	for (int step = 0; left && step < MOST_STEPS; step++) {
		actions[take_below(count)]();
		after();
	}
}

void take_bytes(void *to, size_t size)
{
	size_t part = min_of(size, left);

	memset(to, 0, size);
	if (!part)
		return;
	memcpy(to, next, part);
	next += part;
	left -= part;
}

uint8_t take8(void)
{
	if (!left)
		return 0;
	left--;
	return *next++;
}

uint16_t take16(void)
{
	uint16_t low = take8();

	return (uint16_t)(low | take8() << 8);
}

uint32_t take32(void)
{
	uint32_t low = take16();

	return low | (uint32_t)take16() << 16;
}

uint32_t take_size(uint32_t bits)
{
	uint64_t fraction = take8();

	return (uint32_t)((fraction << (bits - take_below(bits))) >> 8);
}

uint32_t take_error(void)
{
	switch (take_below(16)) {
	case 10:
	case 11:
		return (uint32_t)((int32_t)take_below(5) - 2);
	case 12:
		return (uint32_t)(int16_t)take16();
	case 13:
		return take_size(26);
	case 14:
		return (1u << 31) + take_below(3) - 1;
	case 15:
		return take32();
	default:
		return 0;
	}
}

uint64_t take_duration(void)
{
	return take_size(28);
}
