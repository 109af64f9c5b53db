/* The allocator. Unless copies are being elided, each call goes straight on to the program's. */
#include <malloc.h>

#include "shim/elide/pool.h"
#include "shim/hooks/hook.h"

void *malloc(size_t size)
{
	if (elision_wants(size, block_size))
		return elide_allocate(size, CALLER);
	return REAL(malloc)(size);
}

void *realloc(void *block, size_t size)
{
	if (elision_runs() || is_block(block))
		return elide_reallocate(block, size, CALLER);
	return REAL(realloc)(block, size);
}

void free(void *block)
{
	static _Thread_local bool resolving;
	static typeof(free) *_Atomic real;

	if (elision_runs() || is_block(block)) {
		elide_free(block);
	} else if (likely(load_relaxed(&real))) {
		load_relaxed (&real)(block);
	} else if (!resolving) {
		/* dlsym() frees the text of an earlier error. That one block is lost. */
		resolving = true;
		store_relaxed(&real, REAL(free));
		load_relaxed (&real)(block);
	}
}

size_t malloc_usable_size(void *block)
{
	size_t size;

	if (!is_block(block))
		return REAL(malloc_usable_size)(block);
	call_enter();
	size = pool_size_of(block);
	call_leave();
	return size;
}
