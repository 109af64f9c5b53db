/*
 * The memcpy family. Most copies are of a few bytes, and take less time than a jump to libc would,
 * so they are done here. A longer one costs two compares and that jump, unless it is elided.
 */
#include <string.h>

#include "shim/hooks/hook.h"

void *__memcpy_chk(void *to, const void *from, size_t length, size_t room);
void *__memmove_chk(void *to, const void *from, size_t length, size_t room);
void *__mempcpy_chk(void *to, const void *from, size_t length, size_t room);

/* Words that may lie anywhere. A copy by memcpy() or by a loop could become a call of this hook. */
typedef uint32_t word4 __attribute__((may_alias, aligned(1)));
typedef uint64_t word8 __attribute__((may_alias, aligned(1)));
typedef char word16 __attribute__((vector_size(16), may_alias, aligned(1)));

/*
 * Copies between one and two words' worth of bytes, as a first and a last word. Both are loaded
 * before either is stored, since the ranges may overlap.
 */
#define MOVE_ENDS(word, to, from, length)                                       \
	do {                                                                    \
		word head_ = *(const word *)(from);                             \
		word tail_ = *(const word *)((from) + (length) - sizeof(word)); \
		*(word *)(to) = head_;                                          \
		*(word *)((to) + (length) - sizeof(word)) = tail_;              \
	} while (0)

/*
 * For when another library, such as a sanitizer, hooks memmove() too. It must see only the
 * program's copies, although the shim's own also come here.
 */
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

/* The check of the _FORTIFY_SOURCE variants. @room is the real size of the destination. */
static inline size_t within(size_t length, size_t room)
{
	if (unlikely(length > room))
		__chk_fail();
	return length;
}

/* The compiler adds calls of memmove() and memcpy() during link-time optimisation: hence `used`. */
__attribute__((used)) EXPORT HOT void *memmove(void *to, const void *from, size_t length)
{
	return move(to, from, length);
}

/* Old programs count on memcpy() to cope with overlap, as glibc's does. */
__attribute__((used)) ALIAS(memcpy, memmove);

EXPORT HOT void *mempcpy(void *to, const void *from, size_t length)
{
	return (char *)move(to, from, length) + length;
}

ALIAS(__mempcpy, mempcpy);

EXPORT HOT void *__memcpy_chk(void *to, const void *from, size_t length, size_t room)
{
	return move(to, from, within(length, room));
}

ALIAS(__memmove_chk, __memcpy_chk);

EXPORT void *__mempcpy_chk(void *to, const void *from, size_t length, size_t room)
{
	return (char *)move(to, from, within(length, room)) + length;
}
