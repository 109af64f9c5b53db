/*
 * Applies the userfaultfd's events to the index, when the program unmaps, moves or purges memory.
 */
#ifndef ACCEL_SHIM_EVENTS_H
#define ACCEL_SHIM_EVENTS_H

#include <linux/userfaultfd.h>

#include "shim/elide/index.h"

/* @message is an event, and not a page fault. */
void event_apply(const struct uffd_msg *message);

/*
 * Linux 6.1 reports an mremap() that moves and shrinks with the old length, as if the move had
 * covered the target's neighbours. An event is in doubt if that range has registered pages, whose
 * views a wrong length would destroy.
 */
bool event_is_in_doubt(const struct uffd_msg *message);

/*
 * The next events of the thread that moved tell the true length. If they are among the messages
 * after @move, up to @end, this corrects @move and returns true. With MREMAP_DONTUNMAP there are no
 * such events, and no shrinking.
 */
bool event_correct_length(struct uffd_msg *move, const struct uffd_msg *end);

/* The address that the contents of @page had before the event, or 0 if the event discarded them. */
uintptr_t event_trace_back(const struct uffd_msg *message, uintptr_t page);

/*
 * Removes the views of these whole pages, and clears @flags and PAGE_LAZY on them. A frozen index
 * keeps the views, which are ignored without PAGE_LAZY.
 */
void index_forget(unsigned flags, uintptr_t start, uintptr_t end);

#endif
