/*
 * Giving memory back to the kernel after a burst. acceld does all of it (slowpath/tcp/trim.c), so
 * it also happens while the program sleeps or is stopped.
 */
#ifndef ACCEL_TRIM_H
#define ACCEL_TRIM_H

#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/base/message.h"

#define TRIM_INTERVAL SECOND

/*
 * Each chunk, endpoint and flow has a countdown, called its warmth. Using it sets WARM, and each
 * TRIM_INTERVAL in which acceld finds it free takes one off. At COLD_PAGES, after two to three
 * seconds, its pages are freed. A steady load reuses its memory sooner, and so takes no page
 * faults.
 */
enum warmth {
	NO_PAGES,
	COLD_PAGES,
	WARM = COLD_PAGES + 3,
};

/*
 * Frees the pages that lie wholly within a range of shared memory, and returns whether it has freed
 * any. madvise() alone would round the end up, to a page that may exceed 4 KiB.
 */
static inline bool free_whole_pages(void *memory, size_t size)
{
	uintptr_t page = (uintptr_t)getpagesize();
	uintptr_t start = ((uintptr_t)memory + page - 1) & -page;
	uintptr_t end = ((uintptr_t)memory + size) & -page;

	return end > start && !sys(SYS_madvise, start, end - start, MADV_REMOVE);
}

/* free_whole_pages(), and also zeroes the partial pages at either end. */
static inline void wipe_and_free(void *memory, size_t size)
{
	size_t edge = min_of(size, (size_t)getpagesize());

	memset(memory, 0, edge);
	memset((char *)memory + size - edge, 0, edge);
	free_whole_pages(memory, size);
}

#endif
