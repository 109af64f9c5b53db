/* xxHash is compiled in from its header, so that the shim needs no further library. */
#include "wlog/format.h"

#define XXH_INLINE_ALL
/*
 * Received bytes have usually left the cache by now, and xxHash's default prefetch distance is too
 * short to hide that.
 */
#define XXH_PREFETCH_DIST 2048
#include <xxhash.h>

_Static_assert(sizeof(XXH3_state_t) <= sizeof(struct wlog_sum), "the state fits");

uint64_t wlog_checksum(const void *bytes, size_t length, uint64_t seed)
{
	return XXH3_64bits_withSeed(bytes, length, seed);
}

void wlog_sum_begin(struct wlog_sum *sum, uint64_t seed)
{
	XXH3_INITSTATE((XXH3_state_t *)sum);
	XXH3_64bits_reset_withSeed((XXH3_state_t *)sum, seed);
}

void wlog_sum_add(struct wlog_sum *sum, const void *bytes, size_t length)
{
	XXH3_64bits_update((XXH3_state_t *)sum, bytes, length);
}

uint64_t wlog_sum_end(const struct wlog_sum *sum)
{
	return XXH3_64bits_digest((const XXH3_state_t *)sum);
}
