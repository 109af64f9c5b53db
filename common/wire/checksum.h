/* The Internet checksum (RFC 1071). Sums are in memory byte order throughout. */
#ifndef ACCEL_CHECKSUM_H
#define ACCEL_CHECKSUM_H

#include <string.h>

#include "common/base/base.h"

#define CHECKSUM_BLOCK 32u
/* Below this length, inline code is faster than a call to checksum_blocks(). */
#define CHECKSUM_LONG (6 * CHECKSUM_BLOCK)

/* The sum of whole blocks, which are also copied unless @to is NULL. */
NOINLINE uint64_t checksum_blocks(uint8_t *to, const uint8_t *from, size_t length);
/* checksum_blocks() for a CPU without AVX2. */
uint64_t checksum_blocks_portably(uint8_t *to, const uint8_t *from, size_t length);

/* Takes the next @size bytes, eight at most, as a number. They are copied unless *@to is NULL. */
ALWAYS_INLINE uint64_t checksum_word(uint8_t **to, const uint8_t **from, size_t size)
{
	uint64_t word = 0;

	memcpy(&word, *from, size);
	*from += size;
	if (*to)
		*to = (uint8_t *)memcpy(*to, &word, size) + size;
	return word;
}

/* Sums @length bytes, which start at an even offset, and copies them unless @to is NULL. */
ALWAYS_INLINE uint64_t checksum_copy(uint8_t *to, const uint8_t *from, size_t length)
{
	unsigned __int128 sum = 0;

	if (length >= CHECKSUM_LONG) {
		size_t blocks = length - length % CHECKSUM_BLOCK;

		sum = checksum_blocks(to, from, blocks);
		to = to ? to + blocks : NULL;
		from += blocks;
		length -= blocks;
	}
	for (; length >= CHECKSUM_BLOCK; length -= CHECKSUM_BLOCK) {
#pragma GCC unroll 4
		for (size_t at = 0; at < CHECKSUM_BLOCK; at += 8)
			sum += checksum_word(&to, &from, 8);
	}
	for (; length >= 8; length -= 8)
		sum += checksum_word(&to, &from, 8);
	if (length & 4)
		sum += checksum_word(&to, &from, 4);
	if (length & 2)
		sum += checksum_word(&to, &from, 2);
	if (length & 1)
		sum += checksum_word(&to, &from, 1);
	return (uint32_t)sum + ((uint64_t)sum >> 32) + (uint64_t)(sum >> 64);
}

ALWAYS_INLINE uint64_t checksum_add(uint64_t sum, const uint8_t *bytes, size_t length)
{
	return sum + checksum_copy(NULL, bytes, length);
}

static inline uint16_t checksum_fold(uint64_t sum)
{
	/* Adding a rotation leaves the halves' sum, with its carry, in the upper half. */
	uint32_t word = (uint32_t)((sum + (sum << 32 | sum >> 32)) >> 32);

	return (uint16_t)((word + (word << 16 | word >> 16)) >> 16);
}

static inline bool checksum_holds(uint64_t sum)
{
	return checksum_fold(sum) == 0xffff;
}

#endif
