#include "slowpath/place/huge.h"

#include <errno.h>
#include <unistd.h>

#ifndef MADV_COLLAPSE /* Linux 6.1 has it, and glibc 2.36 does not */
#define MADV_COLLAPSE 25
#endif

static bool is_full(uint8_t *span)
{
	unsigned char present[HUGE_PAGE_BYTES / PAGE_BYTES], all = 1;

	if (mincore(span, HUGE_PAGE_BYTES, present))
		return false;
	for (size_t page = 0; page < HUGE_PAGE_BYTES / (size_t)getpagesize(); page++)
		all &= present[page];
	return all;
}

static bool find_full_span(struct huge_memory *memory)
{
	size_t end = min_of(memory->size / HUGE_PAGE_BYTES, HUGE_PAGES_MAX);

	while (memory->next < end) {
		off_t start = (off_t)(memory->next * HUGE_PAGE_BYTES), data = start;

		if (!(memory->made[memory->next / 64] & bit_of(memory->next))) {
			data = lseek(memory->fd, start, SEEK_DATA);
			if (data < 0)
				break;
			if (data == start && is_full(memory->mapping + start))
				return true;
		}
		memory->next = max_of(memory->next + 1, (size_t)data / HUGE_PAGE_BYTES);
	}
	return false;
}

enum huge_result huge_step(struct huge_memory *memory)
{
	uint32_t index;

	if (!find_full_span(memory)) {
		memory->next = 0;
		return HUGE_AT_END;
	}
	index = memory->next++;
	if (madvise(memory->mapping + index * HUGE_PAGE_BYTES, HUGE_PAGE_BYTES, MADV_COLLAPSE))
		return errno == ENOMEM ? HUGE_SHORT : HUGE_REFUSED;
	memory->made[index / 64] |= bit_of(index);
	memory->count++;
	return HUGE_MADE;
}

uint32_t huge_recount(struct huge_memory *memory)
{
	uint32_t split = 0;

	for (uint32_t word = 0; word < ARRAY_SIZE(memory->made); word++) {
		for_each_bit(bit, memory->made[word]) {
			if (is_full(memory->mapping + (word * 64 + bit) * HUGE_PAGE_BYTES))
				continue;
			memory->made[word] &= ~bit_of(bit);
			split++;
		}
	}
	memory->count -= split;
	return split;
}
