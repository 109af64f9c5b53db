/* What elision costs in mappings, memory and faults. The driver bounds the faults. */
#include "../suite.h"

#include <dlfcn.h>
#include <malloc.h>

#define VALUE (48 * KIB)

enum {
	VALUES = 1000
};

static char *values[VALUES];

static void load_values(void)
{
	for (size_t i = 0; i < VALUES; i++)
		values[i] = load(malloc(VALUE), i, VALUE);
}

/* Each step by which glibc extends a registered heap is a mapping, so the steps are made large. */
static void mappings_do_not_grow_with_the_values(void)
{
	mallopt(M_TOP_PAD, 8 * MIB);
	lazy_pages(0);
	int before = mapping_count();

	load_values();
	assert_in_range(mapping_count(), 1, before + VALUES / 20);
	for (size_t i = 0; i < VALUES; i++)
		assert_writes(values[i], i, VALUE);
}

static void values_are_held_once(void)
{
	lazy_pages(0);
	size_t before = status_bytes("RssAnon:");

	load_values();
	assert_in_range(status_bytes("RssAnon:"), 1, before + VALUES * VALUE * 5 / 4);
	for (size_t i = 0; i < VALUES; i++)
		assert_reads(values[i], i, VALUE);
	assert_in_range(status_bytes("RssAnon:"), 1, before + VALUES * VALUE * 3 / 2);
}

/* A small value near the end keeps the heap from shrinking, so free() is the only hint. */
static void free_releases_extents(void)
{
	lazy_pages(0);
	size_t before = status_bytes("RssAnon:");

	load_values();
	for (size_t i = 0; i < VALUES - 1; i++)
		free(values[i]);
	for (size_t i = 0; i < VALUES * VALUE / SIZE; i++)
		lazy_pages(i);
	if (elision_forced())
		assert_in_range(status_bytes("RssAnon:"), 1, before + VALUES * VALUE * 3 / 2);
	assert_holds(values[VALUES - 1], VALUES - 1, VALUE);
}

static void munmap_releases_extents(void)
{
	lazy_pages(0);
	size_t before = status_bytes("RssAnon:");
	char *bytes = map_pages(64 * MIB);

	for (size_t at = 0; at < 64 * MIB; at += SIZE)
		load(bytes + at, 1, SIZE);
	must(BARE(munmap, bytes, 64 * MIB));
	churn(4 * MIB);
	await(status_bytes("RssAnon:") < before + 32 * MIB);
}

/* After the last free() the program calls nothing that the shim sees. */
static void memory_comes_back_after_a_burst(void)
{
	const size_t end = must(lseek(source_file, 0, SEEK_END));
	char *bytes = map_pages(16 * MIB);

	lazy_pages(0);
	size_t before = status_bytes("RssAnon:"), space = status_bytes("VmSize:");

	load_values();
	for (size_t i = 0; i < VALUES; i++)
		free(values[i]);
	/* The extent of a short read has room for the rest, on pages that the values have used. */
	assert_returns(pread(source_file, bytes, 15 * MIB, end - SIZE), SIZE);
	malloc_trim(0);
	for (int tenth = 0; status_bytes("RssAnon:") > before + 4 * MIB ||
			    status_bytes("VmSize:") > space + 128 * MIB;
	     tenth++) {
		assert_in_range(tenth, 0, 100);
		usleep(100000);
	}
	assert_holds(bytes, end - SIZE, SIZE);
}

/* Short reads into a large buffer must not each keep a large extent. */
static void short_reads_hold_little(void)
{
	const size_t end = must(lseek(source_file, 0, SEEK_END)), length = 20 * KIB;
	const size_t reads = 8000;
	const size_t most_held = reads * length * 17 / 16 + 16 * MIB;
	char *bytes = lazy_pages(0), *kept = map_pages(reads * length);
	size_t before = status_bytes("RssAnon:");

	for (size_t i = 0; i < reads; i++) {
		read_into(bytes, 0, SIZE);
		assert_returns(pread(source_file, bytes, SIZE, end - length), length);
		memcpy(kept + i * length, bytes, length);
	}
	assert_in_range(status_bytes("RssAnon:"), 1, before + most_held + 32 * MIB);
	for (size_t i = 0; i < reads; i++)
		assert_writes(kept + i * length, end - length, length);
}

/* 4,096 pages that have nothing to do with elision, in a mapping that has. */
static void first_touches_beside_a_buffer(void)
{
	char *bytes = map_pages(SIZE + 4096 * PAGE);

	load(bytes, 0, SIZE);
	for (size_t page = 0; page < 4096; page++)
		assert_int_equal(((volatile char *)bytes)[SIZE + page * PAGE]++, 0);
	assert_holds(bytes, 0, SIZE);
}

/* The same from the top down, as memcpy() goes at some alignments. */
static void first_touches_in_falling_order(void)
{
	char *bytes = map_pages(4096 * PAGE + SIZE);

	load(bytes + 1000 * PAGE, 0, SIZE);
	for (size_t page = 4096 + SIZE / PAGE; page--;)
		if (page < 1000 || page >= 1000 + SIZE / PAGE)
			assert_int_equal(((volatile char *)bytes)[page * PAGE]++, 0);
	assert_holds(bytes + 1000 * PAGE, 0, SIZE);
}

/* As Redis does it, 200 times: a request comes in pieces, and each gets a terminator. */
static void partial_reads_with_terminators(void)
{
	const size_t piece = 50001, length = 4 * piece, header = 37;
	char *request = map_pages(SIZE) + 9, *value = map_pages(SIZE) + 17;

	for (size_t round = 0; round < 200; round++) {
		for (size_t have = 0; have < length; have += piece) {
			read_into(request + have, round + have, piece);
			request[have + piece] = 0;
		}
		assert_reads(request, round, header);
		memcpy(value, request + header, length - header);
		value[length - header] = 0;
		assert_writes(value, round + header, length - header);
	}
	assert_lazy(value, length - header);
}

/* The buffer is reused 200 times, and its pages stay absent throughout. */
static void reused_buffers_stay_absent(void)
{
	char *bytes = map_pages(SIZE);

	for (size_t round = 0; round < 200; round++)
		assert_writes(load(bytes, round, SIZE), round, SIZE);
}

static void blocks_behave_like_mallocs(void)
{
	for (size_t round = 0; round < 50; round++) {
		char *block = malloc(VALUE + round);
		size_t usable = malloc_usable_size(block);

		assert_in_range(usable, VALUE + round, 2 * VALUE);
		copy_into(block, round, usable);
		block = round % 2 ? realloc(block, 100) : reallocarray(block, 3, VALUE);
		assert_writes(block, round, round % 2 ? 100 : VALUE);
		free(block);
		block = calloc(1, VALUE + round);
		assert_filled(block, 0, VALUE + round);
		free(block);
	}
}

/* libc reallocates and frees a block of the program's by itself. */
static void blocks_pass_through_libc(void)
{
	for (size_t round = 0; round < 50; round++) {
		size_t size = VALUE;
		char *line = load(malloc(size), round, size),
		     *text = memset(map_pages(SIZE), 'x', SIZE);
		FILE *file = fmemopen(text, SIZE, "r");

		assert_returns(getline(&line, &size, file), SIZE);
		assert_filled(line, 'x', SIZE);
		fclose(file);
		free(line);
	}
}

/* As a library does that is bound to libc itself, by RTLD_DEEPBIND or a handle. */
static void blocks_go_back_to_libc_unseen(void)
{
	void *libc = dlopen("libc.so.6", RTLD_NOW | RTLD_NOLOAD);
	void (*own_free)(void *) = dlsym(libc, "free");
	void *(*own_realloc)(void *, size_t) = dlsym(libc, "realloc");
	size_t (*own_size)(void *) = dlsym(libc, "malloc_usable_size");

	for (size_t round = 0; round < 50; round++) {
		char *block = load(malloc(SIZE), round, SIZE);

		assert_in_range(own_size(block), SIZE, SIZE + PAGE);
		if (round % 2) {
			block = own_realloc(block, 3 * SIZE);
			assert_holds(block, round, SIZE);
		}
		own_free(block);
	}
}

static const struct suite_case cases[] = {
	CASE(mappings_do_not_grow_with_the_values),
	CASE(values_are_held_once),
	CASE(free_releases_extents),
	CASE(munmap_releases_extents),
	CASE(memory_comes_back_after_a_burst),
	CASE(short_reads_hold_little),
	CASE(first_touches_beside_a_buffer),
	CASE(first_touches_in_falling_order),
	CASE(partial_reads_with_terminators),
	CASE(reused_buffers_stay_absent),
	CASE(blocks_behave_like_mallocs),
	CASE(blocks_pass_through_libc),
	CASE(blocks_go_back_to_libc_unseen),
};

GROUP(footprint, cases);
