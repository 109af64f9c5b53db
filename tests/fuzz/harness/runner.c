/* The functions that the unit tests' rig needs, in place of tests/unit/rig/test.c. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "tests/fuzz/harness/input.h"

/*
 * ASan does not watch mappings, so each gets a guard area on both sides that no 32-bit offset can
 * cross.
 */
#define GUARD (UINT64_C(1) << 32)

/* Outside a test, cmocka's assertions would otherwise exit without a word. */
__attribute__((constructor)) static void make_assertions_abort(void)
{
	setenv("CMOCKA_TEST_ABORT", "1", true);
}

void fail_at(const char *file, int line, const char *format, ...)
{
	va_list arguments;

	fprintf(stderr, "%s:%d: failed: ", file, line);
	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fputc('\n', stderr);
	abort();
}

void *sparse_alloc(size_t size)
{
	char *start = mmap(NULL, size + 2 * GUARD, PROT_NONE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	require(start != MAP_FAILED && !mprotect(start + GUARD, size, PROT_READ | PROT_WRITE));
	madvise(start + GUARD, size, MADV_NOHUGEPAGE);
	return start + GUARD;
}

void sparse_free(void *memory, size_t size)
{
	munmap((char *)memory - GUARD, size + 2 * GUARD);
}

/*
 * Each input gets a new host, whose tables are large and stay nearly empty. On ASan's heap they
 * would cost more than the input does, so they are mapped. The linker sends the calls here.
 */
void *__real_calloc(size_t count, size_t size);
void *__wrap_calloc(size_t count, size_t size);
void __real_free(void *memory);
void __wrap_free(void *memory);

static struct table {
	void *memory;
	size_t size;
} tables[4];

static struct table *find_table(const void *memory)
{
	for (size_t i = 0; i < ARRAY_SIZE(tables); i++) {
		if (tables[i].memory == memory)
			return &tables[i];
	}
	return NULL;
}

void *__wrap_calloc(size_t count, size_t size)
{
	struct table *table = count >= 64 * KIB && size == sizeof(void *) ? find_table(NULL) : NULL;

	if (!table)
		return __real_calloc(count, size);
	*table = (struct table){ sparse_alloc(count * size), count * size };
	return table->memory;
}

void __wrap_free(void *memory)
{
	struct table *table = memory ? find_table(memory) : NULL;

	if (!table) {
		__real_free(memory);
		return;
	}
	sparse_free(memory, table->size);
	table->memory = NULL;
}

/* The input makes the choices. This only fills keys and patterns. */
uint64_t random_next(uint64_t *seed)
{
	*seed = *seed * 6364136223846793005u + 1442695040888963407u;
	return *seed ^ *seed >> 32;
}
