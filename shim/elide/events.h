/* Keeps the index true when the program unmaps, moves or purges memory. */
#ifndef ACCEL_SHIM_EVENTS_H
#define ACCEL_SHIM_EVENTS_H

#include <linux/userfaultfd.h>

#include "shim/elide/index.h"

/* @message is no fault. */
void event_apply(const struct uffd_msg *message);

/*
 * Linux 6.1 reports a move that also shrinks with the length from before, as if it had covered the
 * target's neighbours. An event is in doubt if that would harm memory that we know.
 */
bool event_is_in_doubt(const struct uffd_msg *message);

/*
 * The mover's next events tell the true length. Corrects @move and returns true if they are among
 * the messages that follow it, up to @end. With MREMAP_DONTUNMAP there are none, and no shrinking.
 */
bool event_correct_length(struct uffd_msg *move, const struct uffd_msg *end);

/* Where the page that is at @page after the event was before it, or 0 if it is a new one. */
uintptr_t event_trace_back(const struct uffd_msg *message, uintptr_t page);

/*
 * Forgets the views of whole pages, and takes @marks and PAGE_LAZY from them. A frozen index keeps
 * the views, which no longer count.
 */
void index_forget(unsigned flags, uintptr_t start, uintptr_t end);

#endif
