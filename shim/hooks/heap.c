/* realloc() and free(). Unless elision runs, each goes straight on to the program's allocator. */
#include <stdlib.h>

#include "shim/hooks/hook.h"

REAL_POINTER(static, next_realloc, void *, realloc, (void *block, size_t size), (block, size))
REAL_POINTER(static, next_free, void, free, (void *block), (block))

EXPORT HOT void *realloc(void *block, size_t size)
{
	if (elision_runs())
		return elide_reallocate(block, size, CALLER);
	return next_realloc(block, size);
}

EXPORT HOT void free(void *block)
{
	if (elision_runs())
		elide_free(block);
	else
		next_free(block);
}
