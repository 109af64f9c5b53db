/* Programs that gain from elision and programs that do not, under the default settings. */
#include "../suite.h"

enum {
	ROUNDS = 1000, /* of SIZE bytes each */
	COPIES = 3
};

static char *buffers;
static int sink;

static void prepare(void)
{
	buffers = map_pages(2 * (COPIES + 1) * SIZE);
	sink = must(memfd_create("sink", 0));
}

/* A macro, because the shim learns by call site. Leaves the bytes at `first + COPIES * SIZE`. */
#define READ_AND_COPY(first, offset)                                           \
	do {                                                                   \
		assert_returns(pread(source_file, first, SIZE, offset), SIZE); \
		for (char *at = first; at < first + COPIES * SIZE; at += SIZE) \
			memcpy(at + SIZE, at, SIZE);                           \
	} while (0)

/*
 * Decides the A/B test by so wide a margin that no machine or noise can change the result. It makes
 * a round many times as much work if its bytes are lazy, or with !@lazy if they are not.
 */
static void add_work_if_lazy_is(bool lazy)
{
	static char scratch[SIZE];

	if (getenv("LD_PRELOAD") && (absent_pages(buffers + SIZE / 2, PAGE) > 0) == lazy)
		for (int i = 0; i < 200; i++)
			memset(scratch, i, SIZE);
}

static void forward(size_t offset)
{
	READ_AND_COPY(buffers, offset);
	assert_returns(pwrite(sink, buffers + COPIES * SIZE, SIZE, 0), SIZE);
}

static void inspect(size_t offset)
{
	char *first = buffers + (COPIES + 1) * SIZE;

	READ_AND_COPY(first, offset);
	for (size_t i = 0; i <= COPIES; i++)
		assert_reads(first + i * SIZE, offset, SIZE);
}

static void assert_forwarded(void)
{
	assert_reads(map_with(SIZE, MAP_SHARED, sink), ROUNDS - 1, SIZE);
}

static void forwards(void)
{
	prepare();
	for (size_t round = 0; round < ROUNDS; round++) {
		forward(round);
		add_work_if_lazy_is(false);
	}
	assert_forwarded();
}

/* As when lazy pages make the kernel or the fast path miss the cache, which no account sees. */
static void pays_elsewhere(void)
{
	prepare();
	for (size_t round = 0; round < ROUNDS; round++) {
		forward(round);
		add_work_if_lazy_is(true);
	}
	assert_int_equal(thread_count(), 1);
	assert_forwarded();
}

static void answer_small_requests(bool with_copies)
{
	prepare();
	for (size_t round = 0; round < 32; round++)
		forward(round);
	assert_int_equal(thread_count(), getenv("LD_PRELOAD") ? 2 : 1);
	for (size_t round = 0; round < 40000; round++) {
		read_into((char[64]){ 0 }, round, 64);
		if (with_copies)
			memcpy(buffers + SIZE, buffers, SIZE / 4);
	}
	assert_int_equal(thread_count(), 1);
	assert_reads(buffers + COPIES * SIZE, 31, SIZE);
}

static void goes_over_to_small_requests(void)
{
	answer_small_requests(false);
}

/* Like a cache that is only read. With no input, no A/B test can check its copies. */
static void goes_over_to_copying_what_it_has(void)
{
	answer_small_requests(true);
}

static void reads_every_byte(void)
{
	prepare();
	for (size_t round = 0; round < ROUNDS; round++)
		inspect(round);
}

static void does_both_in_different_places(void)
{
	prepare();
	for (size_t round = 0; round < ROUNDS; round++) {
		forward(round);
		add_work_if_lazy_is(false);
		inspect(round);
	}
	assert_forwarded();
}

static void allocates_each_buffer(void)
{
	prepare();
	for (size_t round = 0; round < ROUNDS; round++) {
		char *bytes = malloc(SIZE);

		read_into(bytes, round, SIZE);
		for (int i = 0; i < COPIES; i++) {
			char *copy = memcpy(malloc(SIZE), bytes, SIZE);

			free(bytes);
			bytes = copy;
		}
		assert_returns(pwrite(sink, bytes, SIZE, 0), SIZE);
		free(bytes);
	}
	assert_forwarded();
}

/* Each step by which glibc extends a registered heap would be another mapping. */
static void keeps_every_buffer(void)
{
	prepare();
	int before = mapping_count();

	for (size_t round = 0; round < 3 * ROUNDS; round++) {
		READ_AND_COPY(buffers, round);
		memcpy(malloc(SIZE / 4), buffers, SIZE / 4);
	}
	assert_in_range(mapping_count(), 1, before + ROUNDS / 4);
}

static void gains_nothing(void (*round)(size_t offset))
{
	prepare();
	int descriptors = descriptor_count();

	for (size_t offset = 0; offset < ROUNDS; offset++)
		round(offset);
	assert_int_equal(thread_count(), 1);
	assert_int_equal(descriptor_count(), descriptors);
}

static void read_and_write(size_t offset)
{
	read_into(buffers, offset, SIZE);
	assert_returns(pwrite(sink, buffers, SIZE, 0), SIZE);
}

static void copy_small_messages(size_t offset)
{
	for (int i = 0; i < 8; i++)
		copy_into(buffers, offset, 2 * KIB);
}

static void copy_own_bytes(size_t offset)
{
	buffers[offset] = 1;
	memcpy(buffers + SIZE, buffers, SIZE);
}

/* As a parser does that takes a header off the front. */
static void shift_in_place(size_t offset)
{
	read_into(buffers, offset, SIZE);
	memmove(buffers, buffers + 32, SIZE - 32);
}

static void never_copies(void)
{
	gains_nothing(read_and_write);
}

static void has_small_messages(void)
{
	gains_nothing(copy_small_messages);
}

static void copies_no_input(void)
{
	gains_nothing(copy_own_bytes);
}

static void only_shifts(void)
{
	gains_nothing(shift_in_place);
}

/* The driver sets ACCEL_ELIDE=0. */
static void is_switched_off(void)
{
	gains_nothing(forward);
}

static const struct suite_case cases[] = {
	CASE(forwards),
	CASE(pays_elsewhere),
	CASE(goes_over_to_small_requests),
	CASE(goes_over_to_copying_what_it_has),
	CASE(reads_every_byte),
	CASE(does_both_in_different_places),
	CASE(allocates_each_buffer),
	CASE(keeps_every_buffer),
	CASE(never_copies),
	CASE(has_small_messages),
	CASE(copies_no_input),
	CASE(only_shifts),
	CASE(is_switched_off),
};

GROUP(policy, cases);
