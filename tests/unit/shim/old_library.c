/* It is linked with only the old hash table, and comes before libc with a name of libc's. */
#include <unistd.h>

long gethostid(void)
{
	return getpid();
}
