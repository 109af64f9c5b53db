/*
 * A view says that a range of the program's memory has the bytes of part of an extent. Views are
 * disjoint, and are kept in order of address. A view is valid only where its pages have PAGE_LAZY.
 * All of this is under the index lock.
 */
#ifndef ACCEL_SHIM_VIEWS_H
#define ACCEL_SHIM_VIEWS_H

#include "shim/elide/extent.h"

#define VIEW_LEVELS 9

/* The limit on views. Near it, collect() fills the least recently used ones. */
#define MAX_VIEWS 262144u

struct view {
	uintptr_t start, end;
	uintptr_t shift; /* added to an address, gives its byte in the extent */
	struct extent *extent;
	struct site *site; /* made the view, and pays for its faults */
	struct view *older, *newer;
	struct view *sibling, **sibling_link; /* among the views of its extent */
	struct view *next[VIEW_LEVELS];	      /* a skip list */
};

struct view_totals {
	_Atomic size_t count, bytes;
};

extern struct view_totals views;

static inline const uint8_t *view_bytes(const struct view *view, uintptr_t address)
{
	return (const uint8_t *)(address + view->shift);
}

/* The first view that ends after @address, or NULL. */
struct view *views_from(uintptr_t address);
struct view *views_oldest(void);
/* Makes the view the most recently used. */
void views_use(struct view *view);

/* Orders the extent's views by where their bytes lie in it. */
void views_sort_of(struct extent *extent);

/* Makes sure that @count views can be added. views_cut() may add one too. */
bool views_reserve(size_t count);
/* Reserves one view, from the spares if memory is short. For changes that cannot be refused. */
bool views_reserve_spare(void);

/* Removes the range from the views. With no memory to split a view, it leaves that view whole. */
void views_cut(uintptr_t start, uintptr_t end);

/* If one view has exactly the piece's range at @start, makes it show the piece and returns true. */
bool views_replace(uintptr_t start, const struct piece *piece, struct site *site);

/*
 * Adds a view of the piece, with a reference of its own. The range must have no view, and one must
 * have been reserved.
 */
void views_add(uintptr_t start, const struct piece *piece, struct site *site);

#endif
