/* The Internet checksum (RFC 1071). Sums are in memory byte order throughout. */
#ifndef ACCEL_CHECKSUM_H
#define ACCEL_CHECKSUM_H

#include <string.h>

#include "common/base.h"

/* The vector that every x86-64 and arm64 processor has. */
typedef uint64_t checksum_lanes __attribute__((vector_size(16)));

/* Adds @length bytes, which start at an even offset of what is being summed. */
static inline uint64_t checksum_add(uint64_t sum, const uint8_t *bytes, size_t length)
{
	uint64_t low = 0, high = 0;
	uint32_t word;
	uint16_t half = 0;

	/* Halves are summed apart, so that no carry is lost. */
	if (length >= 2 * sizeof(checksum_lanes)) {
		checksum_lanes lanes, lows = { 0 }, highs = { 0 };

		for (; length >= sizeof(lanes); bytes += sizeof(lanes), length -= sizeof(lanes)) {
			memcpy(&lanes, bytes, sizeof(lanes));
			lows += lanes & 0xffffffff;
			highs += lanes >> 32;
		}
		low = lows[0] + lows[1];
		high = highs[0] + highs[1];
	}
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

static inline uint16_t checksum_fold(uint64_t sum)
{
	sum = (sum & 0xffffffff) + (sum >> 32);
	sum = (sum & 0xffff) + (sum >> 16);
	sum = (sum & 0xffff) + (sum >> 16);
	return (uint16_t)((sum & 0xffff) + (sum >> 16));
}

#endif
