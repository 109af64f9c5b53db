/*
 * The pool file, which records refer to. Its first part holds accel's receive chunks (chunks.h),
 * and its second the extents that the kernel reads into. Each part is allocated at its first use.
 */
#ifndef ACCEL_SHIM_PERSIST_STORE_H
#define ACCEL_SHIM_PERSIST_STORE_H

#include "shim/elide/extent.h"

struct wlog_directory;

/* Makes a new file, as a child or a daemon may still use the last. Returns its mapping or NULL. */
const uint8_t *store_open(struct wlog_directory *directory);
/* With the process lock. The mapping stays if extents may be in use. */
void store_close(void);
/* The program is about to borrow chunks. With no lock held. */
void store_offer_chunks(void);

/* With the append lock, for the next record. Returns the offset, or WLOG_INLINE if it must copy. */
uint64_t store_hold_piece(struct extent *extent, const void *bytes, size_t length);
/* Follows once that record has been appended. */
void store_note_record(struct extent *extent, size_t length);
void store_release_piece(uint64_t offset);

/* For extent.c, without the index lock. */

/* Gives @extent whole pages of the pool, if a file is in the log and there are any. */
bool store_fill(struct extent *extent, size_t size);
/* Returns the size that remains. */
size_t store_shrink(struct extent *extent, size_t size);
/* Frees it, once no record and no child needs it. */
void store_retire(struct extent *extent);
/* Whether it is safe to write to the rest of it: a child must not, in its parent's pool. */
bool store_owns(const struct extent *extent);

/* It comes after all other locks but the index's. */
void store_lock(void);
void store_unlock(void);

/* From elide/fork.c, for the order of the locks. */
void store_before_fork(void);
void store_after_fork(bool in_child);

#endif
