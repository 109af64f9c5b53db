/* The calls that erase a secret. memset() and plain loops are seen only by their faults. */
#include <string.h>

#include "shim/hooks/hook.h"

void __explicit_bzero_chk(void *bytes, size_t length, size_t room);

void explicit_bzero(void *bytes, size_t length)
{
	if (elision_runs())
		elide_wipe(bytes, length);
	else
		REAL(explicit_bzero)(bytes, length);
}

void __explicit_bzero_chk(void *bytes, size_t length, size_t room)
{
	if (length > room)
		__chk_fail();
	explicit_bzero(bytes, length);
}
