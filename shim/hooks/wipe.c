/*
 * The calls that erase a secret, of which elision may hold a copy. It sees an erasure by memset()
 * or a plain loop only through the page faults that those cause.
 */
#include <string.h>

#include "shim/hooks/hook.h"

void __explicit_bzero_chk(void *bytes, size_t length, size_t room);

EXPORT void explicit_bzero(void *bytes, size_t length)
{
	if (elision_runs())
		elide_wipe(bytes, length);
	else
		REAL(explicit_bzero)(bytes, length);
}

EXPORT void __explicit_bzero_chk(void *bytes, size_t length, size_t room)
{
	if (length > room)
		__chk_fail();
	explicit_bzero(bytes, length);
}
