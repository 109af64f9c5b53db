/* The allocator. Unless copies are being elided, each call goes straight on to the program's. */
#include <malloc.h>

#include "shim/elide/pool.h"
#include "shim/hooks/hook.h"

REAL_POINTER(static, next_malloc, void *, malloc, (size_t size), (size))
REAL_POINTER(static, next_realloc, void *, realloc, (void *block, size_t size), (block, size))
REAL_POINTER(static, next_free, void, free, (void *block), (block))
REAL_POINTER(static, next_size, size_t, malloc_usable_size, (void *block), (block))

static inline bool concerns_elision(const void *block)
{
	return elision_has_run() && (elision_runs() || is_block(block));
}

HOT void *malloc(size_t size)
{
	if (elision_wants(size, block_size))
		return elide_allocate(size, CALLER);
	return next_malloc(size);
}

HOT void *realloc(void *block, size_t size)
{
	if (concerns_elision(block))
		return elide_reallocate(block, size, CALLER);
	return next_realloc(block, size);
}

HOT void free(void *block)
{
	if (concerns_elision(block))
		elide_free(block);
	else
		next_free(block);
}

NOINLINE static size_t size_of_block(void *block)
{
	size_t size;

	call_enter();
	size = pool_size_of(block);
	call_leave();
	return size;
}

HOT size_t malloc_usable_size(void *block)
{
	return elision_has_run() && is_block(block) ? size_of_block(block) : next_size(block);
}
