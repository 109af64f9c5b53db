/* Faults, purges and copies in several threads at once. */
#include "../suite.h"

enum {
	ROUNDS = 600,
	RIVALS = 2
};

#define SMALL (32 * KIB)

static atomic_bool done;
static char *bytes;
static pthread_barrier_t barrier;

/* Calls @run while other threads, the rivals, run @rival. */
static void race(task_call *rival, int argument, void (*run)(void))
{
	struct task *rivals[RIVALS];

	for (int i = 0; i < RIVALS; i++)
		rivals[i] = task_start(rival, argument);
	run();
	done = true;
	for (int i = 0; i < RIVALS; i++)
		task_finish(rivals[i]);
}

enum purge {
	BY_LIBC,
	BY_BARE_MADVISE,
	BY_BARE_MREMAP
};

static long purge(int way)
{
	char *own = map_pages(SMALL), *spare = map_pages(SMALL);

	while (!done) {
		read_into(own, 1, SMALL);
		if (way == BY_BARE_MREMAP) {
			int flags = MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP;

			assert_returns(BARE(mremap, own, SMALL, SMALL, flags, spare), (long)spare);
			assert_reads(spare + SMALL / 2, 1 + SMALL / 2, 8);
		}
		for (int i = 0; i < 4 && way != BY_BARE_MREMAP; i++)
			must(way == BY_LIBC ? madvise(own, SMALL, MADV_DONTNEED)
					    : BARE(madvise, own, SMALL, MADV_DONTNEED));
		assert_int_equal(own[SMALL / 2], 0);
	}
	return 0;
}

static void fault_often(void)
{
	char *own = map_pages(SMALL);

	for (size_t round = 0; round < ROUNDS; round++) {
		copy_into(own, round, SMALL);
		assert_reads(own, round, SMALL);
	}
}

/* While a purge's event is unread no fault can be resolved, so retrying would starve both. */
static void faults_racing(enum purge way)
{
	stay_on_one_cpu();
	lazy_pages(0);
	race(purge, way, fault_often);
}

static void purge_on_one_cpu(void)
{
	faults_racing(BY_LIBC);
}

static void bare_purge_on_one_cpu(void)
{
	faults_racing(BY_BARE_MADVISE);
}

static void bare_remap_on_one_cpu(void)
{
	faults_racing(BY_BARE_MREMAP);
}

static void bare_purge_on_any_cpu(void)
{
	lazy_pages(0);
	race(purge, BY_BARE_MADVISE, fault_often);
}

/* munmap() frees the address before its event is read, and another thread may get it at once. */
static long map_and_unmap(int unused)
{
	(void)unused;
	for (size_t round = 0; round < 4 * ROUNDS; round++) {
		char *own = map_with(SMALL, PRIVATE, -1);

		if (round % 3 == 0)
			assert_int_equal(own[SMALL / 2], 0);
		read_into(own, round, SMALL);
		sched_yield();
		if (round % 2)
			assert_reads(own + SMALL / 2, round + SMALL / 2, 8);
		must(BARE(munmap, own, SMALL));
	}
	return 0;
}

static void map_and_unmap_too(void)
{
	map_and_unmap(0);
}

static void addresses_pass_between_threads(void)
{
	lazy_pages(0);
	race(map_and_unmap, 0, map_and_unmap_too);
}

/* Counts in a word of each edge page, just outside what the other thread copies. */
static long count_beside(int unused)
{
	static atomic_int rivals;
	volatile long *word = (long *)(rivals++ ? bytes + 1000 : bytes + 1008 + SMALL);

	(void)unused;
	for (long count = 0; !done; *word = ++count)
		if (*word != count)
			fail_at(HERE, "a neighbour's store was lost");
	return 0;
}

static void copy_between_the_words(void)
{
	for (size_t round = 0; round < ROUNDS; round++) {
		(round % 2 ? read_into : copy_into)(bytes + 1008, round, SMALL);
		assert_holds(bytes + 1008, round, SMALL);
	}
}

static void neighbours_keep_their_stores(void)
{
	bytes = map_pages(SIZE);
	race(count_beside, 0, copy_between_the_words);
}

/* All fault on the same pages. A second resolution would undo the first thread's addition. */
static long add_in_every_page(int unused)
{
	(void)unused;
	for (int round = 0; round < ROUNDS; round++) {
		pthread_barrier_wait(&barrier);
		for (size_t at = 0; at < SMALL; at += PAGE)
			atomic_fetch_add((atomic_uint *)(bytes + at), 1);
		pthread_barrier_wait(&barrier);
	}
	return 0;
}

static void reload_and_count(void)
{
	for (size_t round = 0; round < ROUNDS; round++) {
		copy_into(bytes, 4 * round, SMALL);
		pthread_barrier_wait(&barrier);
		pthread_barrier_wait(&barrier);
		for (size_t at = 0; at < SMALL; at += PAGE)
			assert_int_equal(*(unsigned int *)(bytes + at) - RIVALS,
					 *(const unsigned int *)(source_bytes + 4 * round + at));
	}
}

static void faults_on_one_page(void)
{
	bytes = map_pages(SMALL);
	pthread_barrier_init(&barrier, NULL, RIVALS + 1);
	race(add_in_every_page, 0, reload_and_count);
}

static void pause_often(void)
{
	char *own = map_pages(SMALL);

	for (size_t round = 0; round < ROUNDS / 2; round++) {
		copy_into(own, round, SMALL);
		must(unshare(0));
		assert_reads(own, round, SMALL);
	}
}

/* The shim stops its thread for unshare(), while that thread is busy with the others' events. */
static void elision_stops_under_load(void)
{
	lazy_pages(0);
	race(purge, BY_BARE_MADVISE, pause_often);
}

static long unmap_unseen(int unused)
{
	(void)unused;
	pthread_barrier_wait(&barrier);
	return BARE(munmap, bytes, SIZE);
}

static void expect_the_new_mapping(int unused)
{
	(void)unused;
	assert_filled(bytes, 7, SIZE / 2);
	assert_filled(bytes + SIZE / 2, 0, SIZE / 2);
}

static long hog_the_cpu(int milliseconds)
{
	struct timespec used = { 0 };

	while (used.tv_nsec < milliseconds * 1000000L) {
		must(sched_yield());
		must(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used));
	}
	return 0;
}

/* At a real-time priority, we fork before the shim's thread can run and read the event. */
static void pass_the_address_and_fork(int busy_milliseconds)
{
	stay_on_one_cpu();
	bytes = lazy_pages(0);
	pthread_barrier_init(&barrier, NULL, 2);
	struct sched_param urgent = { .sched_priority = 1 };

	if (sched_setscheduler(0, SCHED_FIFO, &urgent) != 0)
		cannot_run("this machine does not allow real-time priorities");
	struct task *task = task_start(unmap_unseen, 0);
	struct task *hog = task_start(hog_the_cpu, busy_milliseconds);

	pthread_barrier_wait(&barrier);
	while (mmap(bytes, SIZE, READ_WRITE, PRIVATE | MAP_FIXED_NOREPLACE, -1, 0) != bytes)
		sched_yield();
	memset(bytes, 7, SIZE / 2);
	child_finish(child_start(expect_the_new_mapping, -1));
	assert_returns(task_finish(task), 0);
	task_finish(hog);
	expect_the_new_mapping(-1);
}

static void address_passes_just_before_a_fork(void)
{
	pass_the_address_and_fork(0);
}

static void address_passes_before_a_fork_on_a_busy_cpu(void)
{
	pass_the_address_and_fork(20);
}

static const struct suite_case cases[] = {
	CASE(purge_on_one_cpu),
	CASE(bare_purge_on_one_cpu),
	CASE(bare_remap_on_one_cpu),
	CASE(bare_purge_on_any_cpu),
	CASE(addresses_pass_between_threads),
	CASE(address_passes_just_before_a_fork),
	CASE(address_passes_before_a_fork_on_a_busy_cpu),
	CASE(neighbours_keep_their_stores),
	CASE(faults_on_one_page),
	CASE(elision_stops_under_load),
};

GROUP(races, cases);
