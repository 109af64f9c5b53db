/*
 * Makes absent pages ordinary, through the userfaultfd @fd. Those that return a result need the
 * index lock, and give 0 or a negative errno: -EAGAIN while an event is on its way.
 */
#ifndef ACCEL_SHIM_FILL_H
#define ACCEL_SHIM_FILL_H

#include "shim/elide/index.h"

/* Fills the pages of the range that have @mark, PAGE_LAZY or PAGE_ABSENT. */
int fill_range(int fd, unsigned flag, uintptr_t start, uintptr_t end);

/* Gives @page what the index says of @source, or zeros if that is 0, and changes no record. */
int fill_page_as(int fd, uintptr_t page, uintptr_t source);
/* Maps the zero page from @start, as far towards @end as pages are missing. */
int fill_with_zeros(int fd, uintptr_t start, uintptr_t end);
/* Records that the pages are present. */
void fill_record(uintptr_t start, uintptr_t end);

void wake_faults(int fd, struct range range);

/* The rest are for the program's threads, without the lock. */

/* With @insist it does not leave the work to later faults. */
void make_ordinary(unsigned flag, uintptr_t start, uintptr_t end, bool insist);

/* Whether extents may be added. */
bool collect_has_room(void);
/* Fills the least recently used views while there are too many, or with @anyway a few more. */
void collect(bool anyway);

#endif
