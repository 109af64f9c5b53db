/* Declares tests, and gives them seeded random numbers. test.c has the main() that runs them. */
#ifndef RIG_TEST_H
#define RIG_TEST_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/base/base.h"

void test_register(struct CMUnitTest test);

#define TEST_WITH(name, setup, teardown)                                                  \
	static void name(void **state);                                                   \
	__attribute__((constructor)) static void register_##name(void)                    \
	{                                                                                 \
		test_register((struct CMUnitTest){ #name, name, setup, teardown, NULL }); \
	}                                                                                 \
	static void name(void **state UNUSED)

#define TEST(name) TEST_WITH(name, NULL, NULL)

/* Like cmocka's assertions, but linters can see that it does not return from a failure. */
#define require(condition) ((condition) ? (void)0 : fail_at(__FILE__, __LINE__, "%s", #condition))
__attribute__((noreturn))
PRINTF(3, 4) void fail_at(const char *file, int line, const char *format, ...);

/* Zeroed memory that costs only the pages that are touched. */
void *sparse_alloc(size_t size);
void sparse_free(void *memory, size_t size);

/* Any value of *@seed is a good start. */
uint64_t random_next(uint64_t *seed);

static inline uint32_t random_below(uint64_t *seed, uint32_t limit)
{
	return (uint32_t)((random_next(seed) >> 32) * limit >> 32);
}

static inline bool random_chance(uint64_t *seed, uint32_t percent)
{
	return random_below(seed, 100) < percent;
}

/* The sanitizers make a run several times slower, so long tests do less under them. */
#ifdef __SANITIZE_ADDRESS__
#define SANITIZED true
#else
#define SANITIZED false
#endif

/*
 * Calls @run for the seeds 1 to @count, and names the seed of a run that fails. In the environment,
 * SEED=N runs that one alone, and SEEDS=N replaces @count.
 */
void for_each_seed(uint32_t count, void (*run)(uint64_t seed));

#endif
