/*
 * A library for symbols.c. It has only the old ELF hash table, and overrides a function of libc's.
 */
#include <unistd.h>

long gethostid(void)
{
	return getpid();
}
