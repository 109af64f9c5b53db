/* The Internet checksum (RFC 1071). Sums are in memory byte order throughout. */
#ifndef ACCEL_CHECKSUM_H
#define ACCEL_CHECKSUM_H

#include <string.h>

#include "common/base.h"

#define CHECKSUM_BLOCK 32u
/* Anything shorter is summed sooner in place than through a call. */
#define CHECKSUM_LONG (4 * CHECKSUM_BLOCK)

/* The sum of whole blocks, which are also copied unless @to is NULL. */
uint64_t checksum_blocks(uint8_t *to, const uint8_t *from, size_t length);
/* What that does on a processor without wide vectors. */
uint64_t checksum_blocks_portably(uint8_t *to, const uint8_t *from, size_t length);

/* Adds @length bytes, which start at an even offset of what is being summed. */
static inline uint64_t checksum_add(uint64_t sum, const uint8_t *bytes, size_t length)
{
	uint64_t low = 0, high = 0;
	uint32_t word;
	uint16_t half = 0;

	if (length >= CHECKSUM_LONG) {
		size_t blocks = length - length % CHECKSUM_BLOCK;

		low = checksum_blocks(NULL, bytes, blocks);
		bytes += blocks;
		length -= blocks;
	}
	/* Halves are summed apart, so that no carry is lost. */
	for (; length >= 8; bytes += 8, length -= 8) {
		uint64_t pair;

		memcpy(&pair, bytes, 8);
		low += (uint32_t)pair;
		high += pair >> 32;
	}
	if (length & 4) {
		memcpy(&word, bytes, 4);
		low += word;
		bytes += 4;
	}
	if (length & 2) {
		memcpy(&half, bytes, 2);
		high += half;
		bytes += 2;
	}
	if (length & 1) {
		half = 0;
		memcpy(&half, bytes, 1);
		low += half;
	}
	return sum + low + high;
}

/* Copies the bytes and returns their sum, in one pass. */
static inline uint64_t checksum_copy(uint8_t *to, const uint8_t *from, size_t length)
{
	size_t blocks = length - length % CHECKSUM_BLOCK;
	uint64_t sum = checksum_blocks(to, from, blocks);

	memcpy(to + blocks, from + blocks, length - blocks);
	return checksum_add(sum, from + blocks, length - blocks);
}

static inline uint16_t checksum_fold(uint64_t sum)
{
	sum = (sum & 0xffffffff) + (sum >> 32);
	sum = (sum & 0xffff) + (sum >> 16);
	sum = (sum & 0xffff) + (sum >> 16);
	return (uint16_t)((sum & 0xffff) + (sum >> 16));
}

static inline bool checksum_holds(uint64_t sum)
{
	return checksum_fold(sum) == 0xffff;
}

#endif
