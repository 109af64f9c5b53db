/* One piece of the shim's work begins while another is half done. */
#include "../suite.h"

#include <ucontext.h>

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

static long stop_elision(int unused)
{
	(void)unused;
	return unshare(0);
}

/*
 * For a page that mremap() is taking away, Linux 6.9 and later fail a fill with ENOENT, not EAGAIN.
 */
static void move_while_pages_are_filled(void)
{
	for (size_t round = 0; round < ROUNDS / 5; round++) {
		char *source = load(map_pages(MIB), 0, MIB), *target = map_pages(MIB);

		/* Each page comes from another place, and so is filled by itself. */
		for (size_t at = 0; at < MIB; at += PAGE)
			read_into(source + at, at / 2, PAGE);
		struct task *rival = task_start(stop_elision, 0);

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

static long unmap_at(int step)
{
	while (step_reached() < step)
		sched_yield();
	return munmap(bytes, SIZE);
}

static void check_the_new_mapping(int unused)
{
	(void)unused;
	assert_filled(bytes, 'n', SIZE);
}

/* The addresses are free before the shim has read the event of the munmap(). */
static void fork_after_addresses_change_hands(void)
{
	stay_on_one_cpu();
	bytes = lazy_pages(0);
	/* The shim's thread now runs only while ours sleep. */
	if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 1 }))
		cannot_run("this machine does not allow real-time priorities");
	for (int round = 1; round < 5; round++) {
		load(bytes, round, SIZE);
		struct task *rival = task_start(unmap_at, round);

		step_reach(round);
		while (mmap(bytes, SIZE, READ_WRITE, PRIVATE | MAP_FIXED_NOREPLACE, -1, 0) != bytes)
			sched_yield();
		memset(bytes, 'n', SIZE);
		child_finish(child_start(check_the_new_mapping, -1));
		must(task_finish(rival));
	}
}

#define SMALL_STACK (24 * KIB)

static void check_around_the_stack(int unused)
{
	(void)unused;
	assert_reads(bytes + SIZE - 8 * PAGE, SIZE - 8 * PAGE, 8 * PAGE);
	assert_reads(bytes + SIZE + SMALL_STACK, 1, 8 * PAGE);
}

static __attribute__((noinline)) void fork_at_depth(size_t depth)
{
	volatile char *gap = alloca(depth);

	*gap = 0;
	child_finish(child_start(check_around_the_stack, -1));
}

static void fork_down_the_stack(void)
{
	for (size_t depth = 16; depth < 5 * KIB; depth += 16)
		fork_at_depth(depth);
}

/* Until the child has its own userfaultfd, a look at the pages around its stack would zero them. */
static void fork_on_a_stack_between_buffers(void)
{
	ucontext_t caller, coroutine;

	bytes = load(map_pages(2 * SIZE + SMALL_STACK), 0, SIZE);
	load(bytes + SIZE + SMALL_STACK, 1, SIZE);
	must(getcontext(&coroutine));
	coroutine.uc_stack = (stack_t){ .ss_sp = bytes + SIZE, .ss_size = SMALL_STACK };
	coroutine.uc_link = &caller;
	makecontext(&coroutine, fork_down_the_stack, 0);
	must(swapcontext(&caller, &coroutine));
}

static long flush_every_stream(int unused)
{
	(void)unused;
	return fflush(NULL);
}

static void check_and_flush(int unused)
{
	assert_holds(bytes, 1, SIZE);
	must(task_finish(task_start(flush_every_stream, unused)));
}

static long fork_and_check(int unused)
{
	child_finish(child_start(check_and_flush, unused));
	return 0;
}

/* fork() waits for the list of streams, whose holder waits for a stream, whose holder goes on. */
static void fork_waits_for_a_stream(void)
{
	char *other = lazy_pages(2);

	bytes = lazy_pages(1);
	flockfile(stdout);
	struct task *flusher = task_block(flush_every_stream, 0);
	struct task *forker = task_block(fork_and_check, 0);

	must(mprotect(other, SIZE, PROT_READ));
	funlockfile(stdout);
	must(task_finish(flusher));
	task_finish(forker);
	must(fflush(NULL));
	assert_holds(other, 2, SIZE);
}

#define HOLE (8 * MIB)

static long open_and_close_a_hole(int unused)
{
	char *hole = bytes + HOLE;

	(void)unused;
	do {
		must(munmap(hole, HOLE));
		usleep(20);
	} while (!done &&
		 mmap(hole, HOLE, READ_WRITE, PRIVATE | MAP_FIXED_NOREPLACE, -1, 0) == hole &&
		 !usleep(20));
	return 0;
}

static void first_read_beside_a_hole(int unused)
{
	bytes = map_pages(3 * HOLE);
	struct task *rival = task_start(open_and_close_a_hole, unused);

	read_into(bytes, 1, SIZE);
	done = true;
	task_finish(rival);
	must(unshare(0));
	assert_reads(bytes, 1, SIZE);
}

/* The shim may map its own tables in a range that it has just examined, and they must not fault. */
static void mapping_shrinks_while_it_is_examined(void)
{
	for (size_t round = 0; round < ROUNDS / 5; round++)
		child_finish(child_start(first_read_beside_a_hole, 0));
	lazy_pages(0);
}

static void check_short_copy(const struct copy_call *call, size_t to, size_t from, size_t length)
{
	char *result;

	for (size_t i = 0; i < PAGE / 16; i++)
		bytes[i] = (char)i;
	result = call->make(bytes + to, bytes + from, length);
	assert_ptr_equal(result, bytes + to + (call->returns_end ? length : 0));
	for (size_t i = 0; i < PAGE / 16; i++)
		assert_int_equal((uint8_t)bytes[i], i - to < length ? i - to + from : i);
}

/* The hooks make short copies without libc. The first byte of the mapping follows a guard page. */
static void short_copies_at_every_distance(void)
{
	bytes = lazy_pages(0);
	for (const struct copy_call *call = copy_calls; call != copy_calls + COPY_CALLS; call++) {
		for (size_t length = 0; length <= 40; length++) {
			for (size_t gap = call->may_overlap ? 0 : length; gap <= 48; gap++) {
				check_short_copy(call, 0, gap, length);
				check_short_copy(call, gap, 0, length);
			}
		}
	}
}

static const struct suite_case cases[] = {
	CASE(first_touch_beside_a_purge),	 CASE(move_while_pages_are_filled),
	CASE(fork_after_addresses_change_hands), CASE(fork_on_a_stack_between_buffers),
	CASE(fork_waits_for_a_stream),		 CASE(mapping_shrinks_while_it_is_examined),
	CASE(short_copies_at_every_distance),
};

GROUP(overlaps, cases);
