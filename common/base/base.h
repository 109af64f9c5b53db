/* Small helpers that every part uses. */
#ifndef ACCEL_BASE_H
#define ACCEL_BASE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

#define CACHE_LINE 64
#define PAGE_BYTES 4096
#define KIB 1024u
#define MIB (1024u * KIB)

/* Times are microseconds of CLOCK_MONOTONIC. */
#define MILLISECOND UINT64_C(1000)
#define SECOND UINT64_C(1000000)
#define NEVER UINT64_MAX

#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)
#define ALWAYS_INLINE static inline __attribute__((always_inline))
/*
 * FLATTEN inlines all that a function calls, across files, except for NOINLINE and COLD functions.
 */
#define FLATTEN __attribute__((flatten))
#define NOINLINE __attribute__((noinline))
#define COLD __attribute__((cold, noinline))
/*
 * Puts a large variable in a section of its own. The small variables then share a few pages, so a
 * process touches less memory.
 */
#define SPARSE __attribute__((section(".bss.sparse")))
#define UNUSED __attribute__((unused))
#define PRINTF(format_at, first) __attribute__((format(printf, format_at, first)))
#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#ifndef container_of /* DPDK has its own */
#define container_of(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#endif

/* Each argument is evaluated once, so that a value from shared memory is also read once. */
#define PICK_(a, op, b, x, y)        \
	({                           \
		__auto_type x = (a); \
		__auto_type y = (b); \
		x op y ? x : y;      \
	})
#define JOIN_(a, b) a##b
#define PICK(a, op, b, n) PICK_(a, op, b, JOIN_(left_, n), JOIN_(right_, n))
#define min_of(a, b) PICK(a, <, b, __COUNTER__)
#define max_of(a, b) PICK(a, >, b, __COUNTER__)
#define clamp(value, low, high) min_of(max_of(value, low), high)

#define load_relaxed(p) atomic_load_explicit(p, memory_order_relaxed)
#define load_acquire(p) atomic_load_explicit(p, memory_order_acquire)
#define store_relaxed(p, v) atomic_store_explicit(p, v, memory_order_relaxed)
#define store_release(p, v) atomic_store_explicit(p, v, memory_order_release)
#define full_fence() atomic_thread_fence(memory_order_seq_cst)

/* Loops over the index of each set bit of a 64-bit word, lowest first. */
#define for_each_bit(bit, word)                 \
	for (uint64_t bit##_rest = (word), bit; \
	     bit##_rest && (bit = __builtin_ctzll(bit##_rest), 1); bit##_rest &= bit##_rest - 1)

/* Starts to take a cache line from the other CPUs. On x86-64 the builtin only fetches a copy. */
static inline void prefetch_to_write(const volatile void *address)
{
#ifdef __x86_64__
	__asm__ volatile("prefetchw %0" : : "m"(*(const volatile char *)address));
#else
	__builtin_prefetch((const void *)address, 1);
#endif
}

static inline uint64_t bit_of(uint32_t index)
{
	return UINT64_C(1) << (index % 64);
}

/* Sequence numbers and stream positions wrap at 2^32. */
static inline bool seq_before(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) < 0;
}

static inline bool seq_after(uint32_t a, uint32_t b)
{
	return seq_before(b, a);
}

static inline uint64_t clock_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec / 1000;
}

static inline struct timespec to_timespec(uint64_t time)
{
	return (struct timespec){ (time_t)(time / SECOND), (long)(time % SECOND * 1000) };
}

#endif
