/*
 * Fills absent pages through the userfaultfd @fd, which makes them ordinary. The functions that
 * return an int need the index lock. They return 0 or a negative errno, which is -EAGAIN while an
 * event is pending.
 */
#ifndef ACCEL_SHIM_FILL_H
#define ACCEL_SHIM_FILL_H

#include "shim/elide/index.h"

/* Fills the pages of the range that have @flag, which is PAGE_LAZY or PAGE_ABSENT. */
int fill_range(int fd, unsigned flag, uintptr_t start, uintptr_t end);

/*
 * Fills @page with the bytes of the views at @source, or with zeros if @source is 0. The index is
 * unchanged.
 */
int fill_page_as(int fd, uintptr_t page, uintptr_t source);
/* Maps the zero page from @start, as far towards @end as pages are missing. */
int fill_with_zeros(int fd, uintptr_t start, uintptr_t end);
/* Records that the pages are present. */
void fill_record(uintptr_t start, uintptr_t end);

/* Wakes the threads that wait in faults in @range. */
void wake_faults(int fd, struct range range);

/* The rest are for the program's threads, without the lock. */

/* Fills the pages that have @flag. Without @insist it tries once, and leaves the rest to faults. */
void make_ordinary(unsigned flag, uintptr_t start, uintptr_t end, bool insist);

/* Whether the limits on extents and views leave room for more. */
bool collect_has_room(void);
/*
 * Reclaims extents by filling the least recently used views, if a limit is near or with @anyway.
 * One call does a bounded amount.
 */
void collect(bool anyway);

#endif
