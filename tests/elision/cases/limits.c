/* With no memory, mappings or descriptors to spare, the shim copies. */
#include "../suite.h"

#include <sys/resource.h>

enum {
	BUFFERS = 128
};

static char *buffers;

static void fill_all(void)
{
	for (size_t i = 0; i < BUFFERS; i++)
		copy_into(buffers + i * SIZE, i, SIZE);
}

/* Needs no descriptor and no new memory. */
static void check_all(int unused)
{
	(void)unused;
	for (size_t i = 0; i < BUFFERS; i++)
		assert_reads(buffers + i * SIZE, i, SIZE);
}

static void fill_and_fork(void)
{
	fill_all();
	child_finish(child_start(check_all, -1));
	check_all(-1);
}

static void use_up_address_space(void)
{
	const struct rlimit limit = { status_bytes("VmSize:"), RLIM_INFINITY };

	/* Bypass the hook, so that the shim does not free its extents. */
	must(BARE(prlimit64, 0, RLIMIT_AS, &limit, NULL));
	assert_ptr_equal(mmap(NULL, MIB, READ_WRITE, PRIVATE, -1, 0), MAP_FAILED);
}

static void use_up_descriptors(void)
{
	set_limit(RLIMIT_NOFILE, 64);
	while (dup(source_file) >= 0)
		continue;
	assert_int_equal(errno, EMFILE);
}

/* Each protected page cuts the mapping twice more. */
static void use_up_mappings(void)
{
	const size_t size = 1200000 * PAGE;
	char *pages = mmap(NULL, size, PROT_NONE, PRIVATE | MAP_NORESERVE, -1, 0);

	for (size_t at = PAGE; BARE(mprotect, pages + at, PAGE, PROT_READ) == 0; at += 2 * PAGE)
		if (at + 3 * PAGE >= size)
			cannot_run("vm.max_map_count is too high to reach");
	assert_int_equal(errno, ENOMEM);
}

static void work_without(void (*use_up)(void), bool started)
{
	buffers = map_pages(BUFFERS * SIZE);
	if (started)
		lazy_pages(0);
	use_up();
	fill_and_fork();
	/* The counters are written through a new descriptor. */
	set_limit(RLIMIT_NOFILE, 1024);
}

#define BEFORE_AND_AFTER_THE_START(what)            \
	static void no_##what(void)                 \
	{                                           \
		work_without(use_up_##what, false); \
	}                                           \
	static void no_more_##what(void)            \
	{                                           \
		work_without(use_up_##what, true);  \
	}

BEFORE_AND_AFTER_THE_START(address_space)
BEFORE_AND_AFTER_THE_START(descriptors)
BEFORE_AND_AFTER_THE_START(mappings)

/* The child inherits lazy pages, and can get nothing to serve them with. */
static void fork_with_nothing_to_spare(void)
{
	buffers = map_pages(BUFFERS * SIZE);
	fill_all();
	assert_lazy(buffers, BUFFERS * SIZE);
	use_up_address_space();
	use_up_descriptors();
	child_finish(child_start(check_all, -1));
	check_all(-1);
	set_limit(RLIMIT_NOFILE, 1024);
}

/* The limit leaves the program as much room as it would have had with no extents. */
static void work_within(int resource, const char *usage)
{
	const size_t room = 64 * MIB;

	buffers = map_pages(BUFFERS * SIZE);
	size_t plain = status_bytes(usage);

	fill_all();
	assert_lazy(buffers, BUFFERS * SIZE);
	set_limit(resource, plain + room);
	check_all(-1);
	fill_all();
	map_pages(room - 8 * MIB);
	check_all(-1);
}

static void address_space_limit_while_lazy(void)
{
	work_within(RLIMIT_AS, "VmSize:");
}

static void data_limit_while_lazy(void)
{
	work_within(RLIMIT_DATA, "VmData:");
}

/* The driver sets a cap of 4 MiB. The buffer that is written out all the time stays lazy. */
static void cap_collects_the_least_recently_used(void)
{
	char *favourite = lazy_pages(999);

	buffers = map_pages(BUFFERS * SIZE);
	for (size_t i = 0; i < BUFFERS; i++) {
		load(buffers + i * SIZE, i, SIZE);
		assert_writes(favourite, 999, SIZE);
	}
	assert_lazy(favourite, SIZE);
	assert_int_equal(absent_pages(buffers, BUFFERS / 2 * SIZE), 0);
	assert_in_range(absent_pages(buffers, BUFFERS * SIZE), 0, 4 * MIB / PAGE);
	check_all(-1);
}

/* The driver sets a cap of 1 MiB. */
static void read_larger_than_the_cap(void)
{
	char *bytes = map_pages(2 * MIB), *earlier = lazy_pages(1);

	copy_into(bytes, 2, 2 * MIB);
	assert_holds(bytes, 2, 2 * MIB);
	assert_holds(earlier, 1, SIZE);
}

static const struct suite_case cases[] = {
	CASE(no_address_space),
	CASE(no_more_address_space),
	CASE(no_descriptors),
	CASE(no_more_descriptors),
	CASE(no_mappings),
	CASE(no_more_mappings),
	CASE(fork_with_nothing_to_spare),
	CASE(address_space_limit_while_lazy),
	CASE(data_limit_while_lazy),
	CASE(cap_collects_the_least_recently_used),
	CASE(read_larger_than_the_cap),
};

GROUP(limits, cases);
