/* What happens while the shim's records lag behind the pages, or may not change. */
#include "../suite.h"

#include <malloc.h>
#include <semaphore.h>
#include <ucontext.h>

static char *bytes;

static void (*meanwhile)(void);
static child_main *in_the_child;
static atomic_int forker;
static atomic_bool may_fork;

static long fork_when_told(int unused)
{
	await(may_fork);
	forker = gettid();
	child_finish(child_start(in_the_child, unused));
	return 0;
}

static ssize_t hold_up_the_fork(void *cookie, const char *text, size_t length)
{
	int sightings = 0;

	(void)cookie;
	(void)text;
	if (!atomic_exchange(&may_fork, true)) {
		await((sightings = forker && is_asleep(forker) ? sightings + 1 : 0) == 3);
		meanwhile();
	}
	return (ssize_t)length;
}

/* malloc_stats() prints with a lock that fork() takes after it has run every handler. */
static void during_a_fork(void (*run)(void), child_main *check)
{
	FILE *errors = stderr;
	FILE *trap = fopencookie(NULL, "w", (cookie_io_functions_t){ .write = hold_up_the_fork });

	assert_non_null(trap);
	must(setvbuf(trap, NULL, _IONBF, 0));
	meanwhile = run;
	in_the_child = check;
	may_fork = false;
	forker = 0;
	struct task *task = task_start(fork_when_told, 0);

	stderr = trap;
	malloc_stats();
	stderr = errors;
	task_finish(task);
	must(fclose(trap));
}

#define MANY_PAGES (20000 * PAGE)

static void touch_and_purge_many_pages(void)
{
	for (size_t at = SIZE / 2; at < MANY_PAGES; at += PAGE) {
		(void)*(volatile char *)(bytes + at);
		must(BARE(madvise, bytes + at, PAGE, MADV_DONTNEED));
	}
	bytes[0] = 't';
}

static void check_the_many_pages(int unused)
{
	(void)unused;
	assert_filled(bytes, 't', 1);
	assert_holds(bytes + 1, 1, SIZE / 2 - 1);
	assert_filled(bytes + SIZE / 2, 0, SIZE);
}

/* As realloc() and malloc_trim() make them, with the lock that the fork waits for. */
static void many_faults_and_purges_hold_up_a_fork(void)
{
	stay_on_one_cpu();
	bytes = load(map_pages(MANY_PAGES), 0, SIZE);
	during_a_fork(touch_and_purge_many_pages, check_the_many_pages);
	check_the_many_pages(0);
}

static char *other;
static sem_t turn;

/*
 * Starts a rival thread, whose @call must begin with sem_wait(). From now on the shim's thread runs
 * only while all of ours sleep.
 */
static struct task *start_rival(task_call *call)
{
	if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 1 }))
		cannot_run("this machine does not allow real-time priorities");
	must(sem_init(&turn, 0, 0));
	return task_block(call, 0);
}

static void let_the_rival_run(void)
{
	must(sem_post(&turn));
	must(sched_yield());
}

static long move_away(int unused)
{
	(void)unused;
	must(sem_wait(&turn));
	return BARE(mremap, bytes, 3 * MIB, 3 * MIB, MREMAP_MAYMOVE | MREMAP_FIXED, other);
}

/* The views that are recorded at the block's addresses still belong to the pages that left. */
static void free_where_pages_have_just_left(void)
{
	stay_on_one_cpu();
	other = map_pages(3 * MIB);
	bytes = load(map_with(3 * MIB, PRIVATE, -1), 0, SIZE);
	struct task *rival = start_rival(move_away);

	let_the_rival_run();
	char *blocks[64];
	size_t count = 0;

	/* mmap() uses higher gaps first, so allocate until a block gets the old addresses. */
	do
		blocks[count] = malloc(3 * MIB - PAGE / 2);
	while (blocks[count++] > bytes + SIZE && count < COUNT(blocks));
	while (count)
		free(blocks[--count]);
	must(task_finish(rival));
	assert_holds(other, 0, SIZE);
}

static long shrink(int unused)
{
	(void)unused;
	must(sem_wait(&turn));
	bytes = realloc(bytes, PAGE);
	return 0;
}

/* The shim may keep the rival waiting until the fork is over. */
static void map_the_tail(void)
{
	char *tail = bytes + SIZE - (uintptr_t)bytes % PAGE;

	let_the_rival_run();
	other = mmap(tail, SIZE, READ_WRITE, PRIVATE | MAP_FIXED_NOREPLACE, -1, 0);
}

static void check_the_tail(int unused)
{
	(void)unused;
	if (other != MAP_FAILED)
		assert_filled(other, 0, SIZE);
}

/* glibc unmaps the tail without passing the hooks, and the child never gets the event. */
static void block_shrinks_during_a_fork(void)
{
	stay_on_one_cpu();
	bytes = load(malloc(MIB), 0, MIB);
	struct task *rival = start_rival(shrink);

	during_a_fork(map_the_tail, check_the_tail);
	task_finish(rival);
	assert_holds(bytes, 0, PAGE);
}

static long unmap_the_tail(int unused)
{
	(void)unused;
	must(sem_wait(&turn));
	return munmap(bytes + PAGE, MIB - PAGE);
}

static void unmapping_during_a_fork(void)
{
	stay_on_one_cpu();
	bytes = load(map_pages(MIB), 0, MIB);
	struct task *rival = start_rival(unmap_the_tail);

	during_a_fork(map_the_tail, check_the_tail);
	must(task_finish(rival));
	assert_holds(bytes, 0, PAGE);
}

static long map_over_the_tail(int unused)
{
	(void)unused;
	must(sem_wait(&turn));
	return (long)mmap(bytes + PAGE, SIZE, READ_WRITE, PRIVATE | MAP_FIXED, -1, 0);
}

static void check_old_or_new(int unused)
{
	(void)unused;
	if (bytes[PAGE] == 'r')
		assert_holds(bytes + 2 * PAGE, 2 * PAGE, SIZE);
	else
		assert_filled(bytes + PAGE, 0, SIZE);
}

/* A page that was present tells whether the new mapping is in place. */
static void replacement_during_a_fork(void)
{
	stay_on_one_cpu();
	bytes = load(map_pages(MIB), 0, MIB);
	bytes[PAGE] = 'r';
	struct task *rival = start_rival(map_over_the_tail);

	during_a_fork(let_the_rival_run, check_old_or_new);
	assert_returns(task_finish(rival), (long)(bytes + PAGE));
}

/*
 * glibc trims its heap without passing the hooks. That is harmless only if no view is left by then.
 */
static void block_that_is_lazy_far_from_its_start(void)
{
	mallopt(M_MMAP_THRESHOLD, 4 * MIB);
	mallopt(M_TRIM_THRESHOLD, 64 * MIB);
	char *block = malloc(2 * MIB);

	bytes = load(block + MIB, 0, SIZE);
	free(block);
	if (elision_forced())
		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): no view may be left there. */
		assert_filled(bytes + PAGE, 0, SIZE / 2);
}

static struct task *stalled;

static long shrink_the_mapping(int unused)
{
	(void)unused;
	must(sem_wait(&turn));
	return (long)mremap(bytes, MIB, PAGE, 0);
}

static void wait_for_the_next_turn(int number)
{
	(void)number;
	must(sem_wait(&turn));
}

static void interrupt_the_rival(void)
{
	let_the_rival_run();
	task_kill(stalled, SIGUSR1);
}

static void check_the_head(int unused)
{
	(void)unused;
	assert_holds(bytes, 0, PAGE);
}

/* A fork and a signal stop the rival in the hook, just short of the system call. */
static void stall_rival(task_call *call, child_main *check)
{
	must(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = wait_for_the_next_turn }, NULL));
	stalled = start_rival(call);
	during_a_fork(interrupt_the_rival, check);
}

static void mapping_shrinks_during_a_fork(void)
{
	stay_on_one_cpu();
	bytes = load(map_pages(MIB), 0, MIB);
	stall_rival(shrink_the_mapping, check_the_head);
	during_a_fork(map_the_tail, check_the_tail);
	assert_returns(task_finish(stalled), (long)bytes);
}

static long purge_both_mappings(int unused)
{
	(void)unused;
	must(sem_wait(&turn));
	return madvise(bytes, PAGE + SIZE, MADV_DONTNEED);
}

static void check_all_or_nothing(int unused)
{
	(void)unused;
	if (bytes[0])
		assert_holds(bytes + PAGE, 0, SIZE);
	else
		assert_filled(bytes + PAGE, 0, SIZE);
}

/* The kernel purges the first mapping, and would let a fork in while the second's event waits. */
static void purge_during_a_fork(void)
{
	stay_on_one_cpu();
	bytes = map_pages(PAGE + SIZE);
	load(bytes + PAGE, 0, SIZE);
	assert_true(mmap(bytes, PAGE, READ_WRITE, PRIVATE | MAP_FIXED, -1, 0) == bytes);
	bytes[0] = 'p';
	stall_rival(purge_both_mappings, check_all_or_nothing);
	during_a_fork(let_the_rival_run, check_all_or_nothing);
	must(task_finish(stalled));
	assert_filled(bytes, 0, PAGE + SIZE);
}

static __attribute__((noinline)) void copy_at_depth(size_t depth)
{
	volatile char *gap = alloca(depth);

	*gap = 0;
	memcpy(other + SIZE, other, SIZE);
}

static void copy_down_the_stack(void)
{
	char *frame = __builtin_frame_address(0);
	size_t unused = (size_t)(frame - bytes) / PAGE * PAGE - PAGE;

	for (size_t depth = PAGE; depth < 2 * PAGE; depth += 32) {
		memset(bytes, 1, unused);
		must(madvise(bytes, unused, MADV_FREE));
		copy_at_depth(depth);
		must(BARE(madvise, bytes, unused, MADV_PAGEOUT));
		copy_at_depth(depth + PAGE / 2);
	}
}

/* After MADV_FREE the kernel takes pages whenever it likes, and makes no event. */
static void stack_loses_freed_pages(void)
{
	ucontext_t caller, coroutine;

	stay_on_one_cpu();
	bytes = map_pages(3 * SIZE);
	other = load(bytes + SIZE, 0, SIZE);
	must(getcontext(&coroutine));
	coroutine.uc_stack = (stack_t){ .ss_sp = bytes, .ss_size = SIZE / 4 };
	coroutine.uc_link = &caller;
	makecontext(&coroutine, copy_down_the_stack, 0);
	must(swapcontext(&caller, &coroutine));
	assert_holds(other + SIZE, 0, SIZE);
}

static const struct suite_case cases[] = {
	CASE(many_faults_and_purges_hold_up_a_fork),
	CASE(free_where_pages_have_just_left),
	CASE(block_shrinks_during_a_fork),
	CASE(unmapping_during_a_fork),
	CASE(replacement_during_a_fork),
	CASE(block_that_is_lazy_far_from_its_start),
	CASE(mapping_shrinks_during_a_fork),
	CASE(purge_during_a_fork),
	CASE(stack_loses_freed_pages),
};

GROUP(windows, cases);
