/* One piece of the shim's work begins while another is half done. */
#include "../suite.h"

enum {
	ROUNDS = 200
};

static char *bytes;
static atomic_bool done;

static long fault_on_the_first_page(int unused)
{
	(void)unused;
	while (!done) {
		must(BARE(madvise, bytes, PAGE, MADV_DONTNEED));
		*(volatile char *)bytes = 1;
	}
	return 0;
}

/* A first touch also maps the pages after it, and those may be in the middle of a purge. */
static void first_touch_beside_a_purge(void)
{
	bytes = map_pages(SIZE);
	char *purged = load(bytes + PAGE, 0, SIZE - PAGE);
	struct task *rival = task_start(fault_on_the_first_page, 0);

	for (size_t round = 0; round < 2 * ROUNDS; round++) {
		must(madvise(purged, 8 * PAGE, MADV_DONTNEED));
		copy_into(purged, round, 8 * PAGE);
		assert_reads(purged, round, 8 * PAGE);
	}
	done = true;
	task_finish(rival);
}

static long stop_the_machinery(int unused)
{
	(void)unused;
	return unshare(0);
}

/* Linux 6.9 and later call a page that mremap() is taking away unmapped, and not yet busy. */
static void move_while_pages_are_filled(void)
{
	for (size_t round = 0; round < ROUNDS / 5; round++) {
		char *source = load(map_pages(MIB), 0, MIB), *target = map_pages(MIB);

		/* Each page comes from another place, and so is filled by itself. */
		for (size_t at = 0; at < MIB; at += PAGE)
			read_into(source + at, at / 2, PAGE);
		struct task *rival = task_start(stop_the_machinery, 0);

		for (int64_t end = now_ms() + 10; absent_pages(source, PAGE) && now_ms() < end;)
			continue;
		assert_returns(
			BARE(mremap, source, MIB, MIB, MREMAP_MAYMOVE | MREMAP_FIXED, target),
			(long)target);
		must(task_finish(rival));
		for (size_t at = 0; at < MIB; at += PAGE)
			assert_reads(target + at, at / 2, PAGE);
		must(munmap(target, MIB));
	}
}

static const struct suite_case cases[] = {
	CASE(first_touch_beside_a_purge),	 CASE(move_while_pages_are_filled),
	CASE(fork_after_addresses_change_hands), CASE(fork_on_a_stack_between_buffers),
	CASE(fork_waits_for_a_stream),		 CASE(mapping_shrinks_while_it_is_examined),
};

GROUP(overlaps, cases);
