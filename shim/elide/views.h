/*
 * The ordered index: disjoint ranges of the program's memory, each a view of part of an extent.
 * A view counts only where its pages are marked lazy. All this is under the index lock.
 */
#ifndef ACCEL_SHIM_VIEWS_H
#define ACCEL_SHIM_VIEWS_H

#include "shim/elide/extent.h"

#define VIEW_LEVELS 9

/* Past it, the least recently used views are collected. */
#define MAX_VIEWS 262144u

struct view {
	uintptr_t start, end;
	uintptr_t shift; /* from an address to its byte in the extent */
	struct extent *extent;
	struct site *site; /* that made it, and pays for its faults */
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
void views_use(struct view *view);

/* Orders the extent's views by where their bytes lie in it. */
void views_sort_of(struct extent *extent);

/* Makes sure that @count views can be added. A cut may add one too. */
bool views_reserve(size_t count);
/* The same for one, which may be a spare: for changes that cannot be refused. */
bool views_reserve_spare(void);

/* With no memory to split a view, this leaves it whole. */
void views_cut(uintptr_t start, uintptr_t end);

/* Returns false unless one view has just that range. It then shows the piece instead. */
bool views_replace(uintptr_t start, const struct piece *piece, struct site *site);

/* The range is free, and a view is reserved. It takes a reference of its own. */
void views_add(uintptr_t start, const struct piece *piece, struct site *site);

#endif
