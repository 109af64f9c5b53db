/* Keeps the index true when the program unmaps, moves or purges memory. It needs the index lock. */
#ifndef ACCEL_SHIM_EVENTS_H
#define ACCEL_SHIM_EVENTS_H

#include <linux/userfaultfd.h>

#include "shim/elide/index.h"

/* @message is no fault. */
void event_apply(const struct uffd_msg *message);

/* Where the page that is at @page after the event was before it, or 0 if it is a new one. */
uintptr_t event_trace_back(const struct uffd_msg *message, uintptr_t page);

/*
 * Forgets the views of whole pages, and takes @marks and PAGE_LAZY from them. A frozen index keeps
 * the views, which no longer count.
 */
void index_forget(unsigned marks, uintptr_t start, uintptr_t end);

#endif
