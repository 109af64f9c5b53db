/* The Internet checksum of long buffers, with vector instructions. */
#include "common/wire/checksum.h"

/*
 * Defines a function that sums the whole vectors in @length bytes, and copies them unless @to is
 * NULL. The 64-bit lanes of `wholes` may overflow. But `highs` holds the exact sum of the upper
 * 32-bit halves, so subtracting it recovers the exact sum of the lower halves.
 */
#define DEFINE_SUM(name, width)                                                                    \
	ALWAYS_INLINE uint64_t name(uint8_t *to, const uint8_t *from, size_t length)               \
	{                                                                                          \
		uint64_t __attribute__((vector_size(width))) lanes, wholes = { 0 }, highs = { 0 }; \
		uint64_t sum = 0;                                                                  \
                                                                                                   \
		_Pragma("GCC unroll 4") for (size_t at = 0; at < length; at += (width))            \
		{                                                                                  \
			memcpy(&lanes, from + at, width);                                          \
			if (to)                                                                    \
				memcpy(to + at, &lanes, width);                                    \
			wholes += lanes;                                                           \
			highs += lanes >> 32;                                                      \
		}                                                                                  \
		lanes = wholes - (highs << 32) + highs;                                            \
		for (size_t i = 0; i < (width) / sizeof(sum); i++)                                 \
			sum += lanes[i];                                                           \
		return sum;                                                                        \
	}

/* Every x86-64 and arm64 CPU has vectors of 16 bytes. */
DEFINE_SUM(sum_narrow, 16)

uint64_t checksum_blocks_portably(uint8_t *to, const uint8_t *from, size_t length)
{
	return to ? sum_narrow(to, from, length) : sum_narrow(NULL, from, length);
}

#ifdef __x86_64__
DEFINE_SUM(sum_wide, 32)

__attribute__((target("avx2"))) static uint64_t blocks_with_avx2(uint8_t *to, const uint8_t *from,
								 size_t length)
{
	return to ? sum_wide(to, from, length) : sum_wide(NULL, from, length);
}
#endif

uint64_t checksum_blocks(uint8_t *to, const uint8_t *from, size_t length)
{
#ifdef __x86_64__
	if (likely(__builtin_cpu_supports("avx2")))
		return blocks_with_avx2(to, from, length);
#endif
	return checksum_blocks_portably(to, from, length);
}
