/*
 * The fuzzer's copy of shim/ring/ring.c is compiled with this file included first. The hostile side
 * then gets to write before each atomic access, as it could from another CPU.
 */
#ifndef FUZZ_RING_ACCESSES_H
#define FUZZ_RING_ACCESSES_H

#include "common/base/base.h"

void before_access(void);

#undef load_relaxed
#undef load_acquire
#undef store_relaxed
#undef store_release
#undef atomic_load
#undef atomic_store
#undef atomic_fetch_or
#undef atomic_fetch_and
#undef atomic_compare_exchange_strong
#define load_relaxed(p) (before_access(), *(p))
#define load_acquire(p) (before_access(), *(p))
#define atomic_load(p) (before_access(), *(p))
#define store_relaxed(p, v) (before_access(), *(p) = (v))
#define store_release(p, v) (before_access(), *(p) = (v))
#define atomic_store(p, v) (before_access(), *(p) = (v))
#define atomic_fetch_or(p, v) \
	(before_access(), atomic_fetch_or_explicit(p, v, memory_order_relaxed))
#define atomic_fetch_and(p, v) \
	(before_access(), atomic_fetch_and_explicit(p, v, memory_order_relaxed))
#define atomic_compare_exchange_strong(p, old, new)                \
	(before_access(), atomic_compare_exchange_strong_explicit( \
				  p, old, new, memory_order_relaxed, memory_order_relaxed))

#endif
