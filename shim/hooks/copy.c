/* The memcpy family. A small copy pays one compare and a jump. */
#include <string.h>

#include "shim/hooks/hook.h"

void *__memcpy_chk(void *to, const void *from, size_t length, size_t room);
void *__memmove_chk(void *to, const void *from, size_t length, size_t room);
void *__mempcpy_chk(void *to, const void *from, size_t length, size_t room);

ALWAYS_INLINE void *move(void *to, const void *from, size_t length)
{
	if (elision_wants(length, copy_size))
		return elide_move(to, from, length, CALLER);
	return load_relaxed(&plain_move)(to, from, length);
}

static inline size_t within(size_t length, size_t room)
{
	if (unlikely(length > room))
		__chk_fail();
	return length;
}

/* The compiler makes calls to these two of its own, after link-time optimisation has begun. */
__attribute__((used)) void *memmove(void *to, const void *from, size_t length)
{
	return move(to, from, length);
}

/* Old programs count on it to cope with overlap, and glibc's does. */
__attribute__((used)) void *memcpy(void *to, const void *from, size_t length)
{
	return move(to, from, length);
}

void *mempcpy(void *to, const void *from, size_t length)
{
	return (char *)move(to, from, length) + length;
}

void *__mempcpy(void *to, const void *from, size_t length)
{
	return (char *)move(to, from, length) + length;
}

void *__memcpy_chk(void *to, const void *from, size_t length, size_t room)
{
	return move(to, from, within(length, room));
}

void *__memmove_chk(void *to, const void *from, size_t length, size_t room)
{
	return move(to, from, within(length, room));
}

void *__mempcpy_chk(void *to, const void *from, size_t length, size_t room)
{
	return (char *)move(to, from, within(length, room)) + length;
}
