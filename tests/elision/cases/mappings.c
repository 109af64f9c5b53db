/* Kinds of memory that cannot be lazy, and changes to memory that is. */
#include "../suite.h"

#include <sys/shm.h>

static char *bytes;

/* Leaves bytes 1 onwards in the first half, by a read, and 2 onwards in the second, by a copy. */
static void fill_both_ways(void)
{
	lazy_pages(0);
	read_into(bytes, 1, SIZE / 2);
	copy_into(bytes + SIZE / 2, 2, SIZE / 2);
	assert_int_equal(absent_pages(bytes, SIZE), 0);
}

static void assert_both_halves(const char *view)
{
	assert_holds(view, 1, SIZE / 2);
	assert_holds(view + SIZE / 2, 2, SIZE / 2);
}

static int empty_file(void)
{
	int file = must(memfd_create("mapped", 0));

	must(ftruncate(file, SIZE));
	return file;
}

static void check_after_step(int step)
{
	step_await(step);
	assert_both_halves(bytes);
}

static void shared_anonymous(void)
{
	bytes = map_with(SIZE, MAP_SHARED | MAP_ANONYMOUS, -1);
	pid_t child = child_start(check_after_step, 1);

	fill_both_ways();
	step_reach(1);
	child_finish(child);
}

static void shared_file(void)
{
	int file = empty_file();

	bytes = map_with(SIZE, MAP_SHARED, file);
	fill_both_ways();
	assert_both_halves(map_with(SIZE, MAP_SHARED, file));
}

static void private_file(void)
{
	bytes = map_with(SIZE, MAP_PRIVATE, source_file);
	fill_both_ways();
	assert_both_halves(bytes);
	must(madvise(bytes, SIZE, MADV_DONTNEED));
	assert_holds(bytes, 0, SIZE);
}

static void shared_over_lazy(void)
{
	int file = empty_file();

	bytes = lazy_pages(0);
	assert_ptr_equal(mmap(bytes, SIZE, READ_WRITE, MAP_SHARED | MAP_FIXED, file, 0), bytes);
	assert_filled(bytes, 0, SIZE);
	fill_both_ways();
	assert_both_halves(map_with(SIZE, MAP_SHARED, file));
}

/* The one way to replace a mapping that userfaultfd does not report. */
static void system_v_over_lazy(void)
{
	int segment = must(shmget(IPC_PRIVATE, SIZE, 0600));
	char *view = shmat(segment, NULL, 0);

	must(shmctl(segment, IPC_RMID, NULL));
	bytes = lazy_pages(0);
	assert_ptr_equal(shmat(segment, bytes, SHM_REMAP), bytes);
	assert_filled(bytes, 0, SIZE);
	fill_both_ways();
	assert_both_halves(view);
}

static void locked(void)
{
	bytes = map_with(SIZE, PRIVATE | MAP_LOCKED, -1);
	fill_both_ways();
	assert_both_halves(bytes);
}

static void locked_while_lazy(void)
{
	for (int way = 0; way < 3; way++) {
		bytes = lazy_pages(way);
		must(way == 0	? mlock(bytes, SIZE)
		     : way == 1 ? mlock2(bytes, SIZE, MLOCK_ONFAULT)
				: syscall(SYS_mlock, bytes, SIZE));
		assert_int_equal(absent_pages(bytes, SIZE), 0);
		assert_holds(bytes, way, SIZE);
		fill_both_ways();
		assert_both_halves(bytes);
	}
}

static void all_locked(void)
{
	char *earlier = lazy_pages(3);

	must(mlockall(MCL_CURRENT | MCL_FUTURE));
	assert_int_equal(absent_pages(earlier, SIZE), 0);
	assert_holds(earlier, 3, SIZE);
	bytes = map_pages(SIZE);
	copy_into(bytes, 4, SIZE);
	assert_int_equal(absent_pages(bytes, SIZE), 0);
	assert_holds(bytes, 4, SIZE);
}

static void expect_zeros(int unused)
{
	(void)unused;
	assert_filled(bytes, 0, SIZE);
}

static void wiped_on_fork(void)
{
	bytes = map_pages(SIZE);
	must(madvise(bytes, SIZE, MADV_WIPEONFORK));
	fill_both_ways();
	child_finish(child_start(expect_zeros, -1));
	assert_both_halves(bytes);
}

static void left_out_of_a_core_dump(void)
{
	bytes = map_pages(SIZE);
	must(madvise(bytes, SIZE, MADV_DONTDUMP));
	fill_both_ways();
	assert_int_equal(absent_pages(bytes, SIZE), 0);
	assert_both_halves(bytes);
}

static void advice_on_a_vast_reservation(void)
{
	const size_t vast = (size_t)1 << 42;
	char *reserved = mmap(NULL, vast, PROT_NONE, PRIVATE | MAP_NORESERVE, -1, 0);
	size_t before;

	assert_ptr_not_equal(reserved, MAP_FAILED);
	bytes = lazy_pages(0);
	before = status_bytes("RssAnon:");
	must(madvise(reserved, vast, MADV_DONTDUMP));
	assert_in_range(status_bytes("RssAnon:"), 1, before + 4 * MIB);
	assert_holds(bytes, 0, SIZE);
}

static void wiped_on_fork_while_lazy(void)
{
	bytes = lazy_pages(0);
	must(madvise(bytes, SIZE, MADV_WIPEONFORK));
	child_finish(child_start(expect_zeros, -1));
	assert_holds(bytes, 0, SIZE);
}

static void expect_a_hole(int unused)
{
	assert_fails(write(empty_file(), bytes, SIZE), EFAULT);
	assert_ptr_equal(mmap(bytes, SIZE, READ_WRITE, PRIVATE | MAP_FIXED, -1, 0), bytes);
	expect_zeros(unused);
}

static void left_out_of_a_fork(void)
{
	bytes = lazy_pages(0);
	must(madvise(bytes, SIZE, MADV_DONTFORK));
	child_finish(child_start(expect_a_hole, -1));
	assert_holds(bytes, 0, SIZE);
}

/* The event looks like that of MADV_DONTNEED, but the pages stay. */
static void freed_pages_are_not_absent(void)
{
	for (int bare = 0; bare < 2; bare++) {
		bytes = lazy_pages(0);
		assert_reads(bytes, 0, SIZE);
		must(bare ? BARE(madvise, bytes, SIZE, MADV_FREE)
			  : madvise(bytes, SIZE, MADV_FREE));
		copy_into(bytes, 1, SIZE);
		assert_reads(bytes, 1, SIZE);
	}
}

static void harmless_advice(void)
{
	const int advice[] = { MADV_WILLNEED, MADV_COLD,	  MADV_PAGEOUT,
			       MADV_DONTDUMP, MADV_POPULATE_READ, MADV_POPULATE_WRITE };

	for (size_t i = 0; i < COUNT(advice); i++) {
		bytes = lazy_pages(i);
		must(madvise(bytes + PAGE, SIZE / 2, advice[i]));
		assert_holds(bytes, i, SIZE);
	}
}

static void refused_calls_change_nothing(void)
{
	bytes = lazy_pages(0);
	assert_fails(madvise(bytes + 1, SIZE - PAGE, MADV_DONTNEED), EINVAL);
	assert_fails(madvise(bytes, SIZE, MADV_REMOVE), EINVAL);
	assert_fails(munmap(bytes + 1, SIZE - PAGE), EINVAL);
	assert_fails((long)mremap(bytes, SIZE, 2 * SIZE, 0), ENOMEM);
	assert_holds(bytes, 0, SIZE);
}

/* Neither a fault beside lazy pages nor a collapse may fill them with zeros. */
static void huge_pages(void)
{
	const int collapse = 25; /* MADV_COLLAPSE, which fails where it cannot be done */
	const size_t huge = 2 * MIB;

	bytes = (char *)roundup((uintptr_t)map_pages(3 * huge), huge);
	if (madvise(bytes, 2 * huge, MADV_HUGEPAGE) != 0)
		cannot_run("this kernel has no transparent huge pages");
	memset(bytes, 1, huge);
	for (char *at = bytes + SIZE; at < bytes + 2 * huge; at += huge) {
		load(at, 1, SIZE);
		at[-1] = 1;
		(void)madvise(at - SIZE, huge, collapse);
		assert_holds(at, 1, SIZE);
	}
	assert_filled(bytes + 2 * SIZE, 1, huge - 2 * SIZE);
	assert_filled(bytes + huge + 2 * SIZE, 0, huge - 2 * SIZE);
}

/* mremap() refuses a range that the shim has split into several mappings. */
static void growing_remap(void)
{
	for (int bare = 0; bare < 2; bare++) {
		bytes = map_pages(4 * SIZE);
		load(bytes + SIZE, 1, SIZE);
		bytes = bare ? (char *)BARE(mremap, bytes, 4 * SIZE, 8 * SIZE, MREMAP_MAYMOVE)
			     : mremap(bytes, 4 * SIZE, 8 * SIZE, MREMAP_MAYMOVE);
		assert_true(bytes != MAP_FAILED);
		load(bytes + 6 * SIZE, 2, SIZE);
		assert_filled(bytes + 2 * SIZE, 0, 4 * SIZE);
		assert_holds(bytes + SIZE, 1, SIZE);
		assert_holds(bytes + 6 * SIZE, 2, SIZE);
	}
}

/* Linux 6.1 reports the length from before, which reaches into the target's neighbours. */
static void shrinking_move(void)
{
	const int flags = MREMAP_MAYMOVE | MREMAP_FIXED;

	for (int way = 0; way < 4; way++) {
		char *source = load(map_pages(3 * SIZE), 1, way & 2 ? SIZE : 3 * SIZE);

		if (way & 2)
			must((long)mmap(source + SIZE, 2 * SIZE, PROT_NONE, PRIVATE | MAP_FIXED, -1,
					0));
		bytes = load(map_pages(3 * SIZE), 2, 2 * SIZE);
		assert_returns(way & 1 ? BARE(mremap, source, 3 * SIZE, SIZE, flags, bytes)
				       : (long)mremap(source, 3 * SIZE, SIZE, flags, bytes),
			       (long)bytes);
		assert_holds(bytes, 1, SIZE);
		assert_holds(bytes + SIZE, 2 + SIZE, SIZE);
		assert_filled(bytes + 2 * SIZE, 0, SIZE);
	}
}

static void shrinking_break(void)
{
	sbrk((intptr_t)(-(uintptr_t)sbrk(0) % PAGE));
	bytes = load(sbrk(SIZE), 0, SIZE);
	assert_ptr_equal(sbrk(-(intptr_t)SIZE), bytes + SIZE);
	assert_ptr_equal(sbrk(SIZE), bytes);
	assert_filled(bytes, 0, SIZE);
}

static const struct suite_case cases[] = {
	CASE(shared_anonymous),
	CASE(shared_file),
	CASE(private_file),
	CASE(shared_over_lazy),
	CASE(system_v_over_lazy),
	CASE(locked),
	CASE(locked_while_lazy),
	CASE(all_locked),
	CASE(wiped_on_fork),
	CASE(wiped_on_fork_while_lazy),
	CASE(left_out_of_a_fork),
	CASE(freed_pages_are_not_absent),
	CASE(harmless_advice),
	CASE(refused_calls_change_nothing),
	CASE(huge_pages),
	CASE(growing_remap),
	CASE(shrinking_move),
	CASE(shrinking_break),
	CASE(left_out_of_a_core_dump),
	CASE(advice_on_a_vast_reservation),
};

GROUP(mappings, cases);
