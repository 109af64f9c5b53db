#include "tests/unit/rig/test.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "common/abi/arena.h"

#define ALIGNMENT _Alignof(struct arena)

static struct CMUnitTest tests[128];
static size_t test_count;
static uint64_t running_seed;

/* A test that fails leaves by longjmp(), so its seed is reported afterwards. */
static int report_seed(void **state UNUSED)
{
	if (running_seed)
		fprintf(stderr, "failed with SEED=%" PRIu64 "\n", running_seed);
	running_seed = 0;
	return 0;
}

/* The sanitizers call this before they end the process. */
void __sanitizer_report_error_summary(const char *summary);
void __sanitizer_report_error_summary(const char *summary)
{
	fprintf(stderr, "%s\n", summary);
	report_seed(NULL);
}

void test_register(struct CMUnitTest test)
{
	if (test_count == ARRAY_SIZE(tests))
		abort();
	test.teardown_func = test.teardown_func ?: report_seed;
	tests[test_count++] = test;
}

void fail_at(const char *file, int line, const char *format, ...)
{
	char text[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	_assert_true(false, text, file, line);
	abort();
}

/* The start of the mapping is stored just before the aligned memory, for sparse_free(). */
void *sparse_alloc(size_t size)
{
	char *start = mmap(NULL, size + ALIGNMENT, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	void **memory;

	require(start != MAP_FAILED);
	madvise(start, size + ALIGNMENT, MADV_NOHUGEPAGE);
	memory = (void **)(start + ALIGNMENT - (uintptr_t)start % ALIGNMENT);
	memory[-1] = start;
	return memory;
}

void sparse_free(void *memory, size_t size)
{
	munmap(((void **)memory)[-1], size + ALIGNMENT);
}

/* SplitMix64. */
uint64_t random_next(uint64_t *seed)
{
	uint64_t mixed = *seed += 0x9e3779b97f4a7c15u;

	mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9u;
	mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111ebu;
	return mixed ^ mixed >> 31;
}

static uint64_t number_from(const char *variable, uint64_t otherwise)
{
	const char *text = getenv(variable);

	return text ? strtoull(text, NULL, 0) : otherwise;
}

void for_each_seed(uint32_t count, void (*run)(uint64_t seed))
{
	uint64_t last = number_from("SEED", number_from("SEEDS", count));

	for (running_seed = number_from("SEED", 1); running_seed <= last; running_seed++)
		run(running_seed);
	running_seed = 0;
}

/* An argument picks tests by name, and may hold wildcards. A benchmark brings its own main(). */
__attribute__((weak)) int main(int argc, char **argv)
{
	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return _cmocka_run_group_tests(argv[0], tests, test_count, NULL, NULL) != 0;
}
