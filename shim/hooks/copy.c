/*
 * The memcpy family. Most copies are of a few bytes, and take less time than the jump to libc
 * would, so they are done here. Others pay two compares and that jump.
 */
#include <string.h>

#include "shim/hooks/hook.h"

void *__memcpy_chk(void *to, const void *from, size_t length, size_t room);
void *__memmove_chk(void *to, const void *from, size_t length, size_t room);
void *__mempcpy_chk(void *to, const void *from, size_t length, size_t room);

/* The compiler would make a call of a plain copy. */
typedef uint32_t word4 __attribute__((may_alias, aligned(1)));
typedef uint64_t word8 __attribute__((may_alias, aligned(1)));
typedef char word16 __attribute__((vector_size(16), may_alias, aligned(1)));

/* Copies from one to two words. Both are loaded first, as the ranges may overlap. */
#define MOVE_ENDS(word, to, from, length)                                      \
	do {                                                                   \
		word head = *(const word *)(from);                             \
		word tail = *(const word *)((from) + (length) - sizeof(word)); \
		*(word *)(to) = head;                                          \
		*(word *)((to) + (length) - sizeof(word)) = tail;              \
	} while (0)

/* The shim's own copies come to these hooks too. A sanitizer must see only the program's. */
static void *move_beside_a_library(void *to, const void *from, size_t length)
{
	return (self.depth || self.is_helper ? LIBC(memmove) : REAL(memmove))(to, from, length);
}

LAZY_POINTER(static, next_move,
	     REAL(memmove) == LIBC(memmove) ? LIBC(memmove) : move_beside_a_library, void *,
	     (void *to, const void *from, size_t length), (to, from, length))

ALWAYS_INLINE void *move(char *to, const char *from, size_t length)
{
	if (length > 2 * sizeof(word16)) {
		if (elision_wants(length, copy_size))
			return elide_move(to, from, length, CALLER);
		return next_move(to, from, length);
	}
	if (length >= sizeof(word16)) {
		MOVE_ENDS(word16, to, from, length);
	} else if (length >= sizeof(word8)) {
		MOVE_ENDS(word8, to, from, length);
	} else if (length >= sizeof(word4)) {
		MOVE_ENDS(word4, to, from, length);
	} else if (length) {
		char middle = from[length / 2];

		MOVE_ENDS(char, to, from, length);
		to[length / 2] = middle;
	}
	return to;
}

static inline size_t within(size_t length, size_t room)
{
	if (unlikely(length > room))
		__chk_fail();
	return length;
}

/* The compiler makes calls to these two of its own, after link-time optimisation has begun. */
__attribute__((used)) HOT void *memmove(void *to, const void *from, size_t length)
{
	return move(to, from, length);
}

/* Old programs count on it to cope with overlap, and glibc's does. */
__attribute__((used)) ALIAS(memcpy, memmove);

HOT void *mempcpy(void *to, const void *from, size_t length)
{
	return (char *)move(to, from, length) + length;
}

ALIAS(__mempcpy, mempcpy);

HOT void *__memcpy_chk(void *to, const void *from, size_t length, size_t room)
{
	return move(to, from, within(length, room));
}

ALIAS(__memmove_chk, __memcpy_chk);

void *__mempcpy_chk(void *to, const void *from, size_t length, size_t room)
{
	return (char *)move(to, from, within(length, room)) + length;
}
