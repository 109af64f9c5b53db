/*
 * The pool file, which records refer to. Its first part holds accel's receive chunks (chunks.h),
 * and its second the extents that the kernel reads into. Each part is allocated at its first use.
 */
#ifndef ACCEL_SHIM_PERSIST_STORE_H
#define ACCEL_SHIM_PERSIST_STORE_H

#include "shim/elide/extent.h"

struct wlog_directory;

/* Has copy elision take extents from the pool file, whenever a file is in the log. */
void store_install(void);
/*
 * Creates and maps the pool file. It is always a new file, since a child or a daemon may still use
 * the last one. Returns the mapping, or NULL.
 */
const uint8_t *store_open(struct wlog_directory *directory);
/* Closes the pool file. Its mapping stays if extents may still be in use. */
void store_close(void);
/* Whether such a mapping has stayed, here or in an ancestor. */
bool store_has_leftovers(void);
/* Unmaps them all. No extent may be in use. */
void store_unmap_leftovers(void);

/*
 * Keeps @bytes of @extent in place for the next record. Returns their offset in the pool file, or
 * WLOG_INLINE if the record must copy them.
 */
uint64_t store_hold_piece(struct extent *extent, const void *bytes, size_t length);
/* Call this once that record has been appended. */
void store_note_record(struct extent *extent, size_t length);
void store_release_piece(uint64_t offset);

void store_lock(void);
void store_unlock(void);

/* The store stays locked from the first to the second. */
void store_before_fork(void);
void store_after_fork(bool in_child);

#endif
