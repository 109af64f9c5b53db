/* A child sees the bytes that its parent had, whatever the parent does next. */
#include "../suite.h"

#include <spawn.h>

static char *bytes;
static atomic_bool done;

static void check_then_reuse(int step)
{
	step_await(step);
	assert_reads(bytes, 1, SIZE / 2);
	assert_holds(bytes + SIZE / 2, 1 + SIZE / 2, SIZE / 2);
	copy_into(bytes, 3, SIZE);
	assert_holds(bytes, 3, SIZE);
}

static void overwrite_then_release(pid_t child)
{
	load(bytes, 2, SIZE);
	churn(16 * MIB);
	step_reach(1);
	child_finish(child);
	assert_holds(bytes, 2, SIZE);
}

static void split_by(pid_t (*split)(void))
{
	bytes = lazy_pages(1);
	overwrite_then_release(child_start_by(split, check_then_reuse, 1));
}

static pid_t clone_call(void)
{
	return syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
}

static pid_t clone3_call(void)
{
	uint64_t arguments[8] = { [4] = SIGCHLD };

	return syscall(SYS_clone3, arguments, sizeof(arguments));
}

static void by_fork(void)
{
	split_by(fork);
}

static void by_fork_without_handlers(void)
{
	split_by(_Fork);
}

static void by_clone_call(void)
{
	split_by(clone_call);
}

static void by_clone3_call(void)
{
	split_by(clone3_call);
}

/* Returning ends only this thread, which must end the child. */
static int cloned(void *step)
{
	check_then_reuse(step != NULL);
	return 0;
}

static void by_clone(void)
{
	bytes = lazy_pages(1);
	overwrite_then_release(must(clone(cloned, map_pages(SIZE) + SIZE, SIGCHLD, bytes)));
}

static void by_clone_with_shared_descriptors(void)
{
	bytes = lazy_pages(1);
	overwrite_then_release(
		must(clone(cloned, map_pages(SIZE) + SIZE, CLONE_FILES | SIGCHLD, bytes)));
}

static void by_clone_in_the_same_memory(void)
{
	bytes = lazy_pages(1);
	child_finish(must(
		clone(cloned, map_pages(SIZE) + SIZE, CLONE_VM | CLONE_VFORK | SIGCHLD, NULL)));
	assert_holds(bytes, 3, SIZE);
}

static void check_and_leave(int step)
{
	check_then_reuse(step);
	close_range(STDERR_FILENO + 1, ~0u, 0);
	_exit(EXIT_SUCCESS);
}

static void by_vfork_in_the_same_memory(void)
{
	char *kept = lazy_pages(4);

	bytes = lazy_pages(1);
	child_finish(child_start_by_vfork(check_and_leave, 0));
	assert_holds(bytes, 3, SIZE);
	assert_holds(kept, 4, SIZE);
}

static void read_and_leave(int unused)
{
	(void)unused;
	copy_into(bytes, 3, SIZE);
	_exit(EXIT_SUCCESS);
}

/* A fault thread that the child started would die with it, and leave its pages absent. */
static void first_read_in_a_vfork_child(void)
{
	bytes = map_pages(SIZE);
	child_finish(child_start_by_vfork(read_and_leave, -1));
	assert_holds(bytes, 3, SIZE);
	assert_holds(lazy_pages(4), 4, SIZE);
}

static void spawn_with_lazy_arguments(void)
{
	char *script = map_pages(SIZE);
	char *arguments[] = { "sh", "-c", script + SIZE / 2, NULL };
	int file = must(memfd_create("script", 0)), status;
	pid_t child;

	must(ftruncate(file, SIZE));
	must(pwrite(file, "exit 42", 7, SIZE / 2));
	bytes = lazy_pages(1);
	assert_returns(pread(file, script, SIZE, 0), SIZE);
	assert_lazy(script, SIZE);
	assert_returns(posix_spawn(&child, "/bin/sh", NULL, NULL, arguments, environ), 0);
	must(waitpid(child, &status, 0));
	assert_int_equal(WEXITSTATUS(status), 42);
	assert_fails(waitpid(-1, NULL, __WALL | WNOHANG), ECHILD);
	assert_holds(bytes, 1, SIZE);
}

static void fork_and_exit(int generations)
{
	if (generations == 0)
		check_then_reuse(1);
	else
		child_start(fork_and_exit, generations - 1);
}

static void parents_exit_first(void)
{
	int status;

	must(prctl(PR_SET_CHILD_SUBREAPER, 1));
	bytes = lazy_pages(1);
	child_start(fork_and_exit, 2);
	for (int ended = 0; ended < 3; ended++) {
		step_reach(ended == 2);
		must(wait(&status));
		assert_int_equal(status, 0);
	}
}

static void check_in_handler(void)
{
	assert_reads(bytes, 1, SIZE / 4);
}

static void check_in_child_handler(void)
{
	assert_reads(bytes + SIZE / 4, 1 + SIZE / 4, SIZE / 4);
}

static void fork_handlers_touch_lazy_pages(void)
{
	pthread_atfork(check_in_handler, check_in_handler, check_in_child_handler);
	split_by(fork);
}

/* The allocator writes its headers into freed lazy pages, and faults with its lock held. */
static long fault_inside_malloc(int unused)
{
	(void)unused;
	for (size_t round = 0; !done; round++) {
		char *large = malloc(100 * KIB), *small[8];

		read_into(large, round % MIB, 100 * KIB);
		large = realloc(large, 10 * KIB);
		for (size_t i = 0; i < COUNT(small); i++)
			small[i] = malloc(9 * KIB);
		assert_reads(large, round % MIB, 10 * KIB);
		for (size_t i = 0; i < COUNT(small); i++)
			free(small[i]);
		free(large);
	}
	return 0;
}

static void allocate_and_check(int offset)
{
	char *block = malloc(100 * KIB);

	memcpy(block, bytes, 100 * KIB);
	assert_holds(block, offset, 100 * KIB);
	free(block);
}

static void while_threads_fault_inside_malloc(void)
{
	struct task *tasks[] = { task_start(fault_inside_malloc, 0),
				 task_start(fault_inside_malloc, 0) };

	bytes = map_pages(SIZE);
	for (int round = 0; round < 60; round++) {
		copy_into(bytes, round, SIZE);
		child_finish(child_start(allocate_and_check, round));
	}
	done = true;
	task_finish(tasks[0]);
	task_finish(tasks[1]);
}

static void leave_by_thread_exit(int by_libc)
{
	lazy_pages(0);
	if (by_libc)
		pthread_exit(NULL);
	syscall(SYS_exit, 0);
}

static void last_thread_ends_the_process(void)
{
	lazy_pages(0);
	child_finish(child_start(leave_by_thread_exit, true));
	child_finish(child_start(leave_by_thread_exit, false));
}

static pid_t fork_unseen(void)
{
	return (pid_t)BARE(clone, SIGCHLD);
}

static char *parents_bytes;

static void protect_the_pages(int unused)
{
	(void)unused;
	must(mprotect(parents_bytes, SIZE, PROT_READ));
}

/* Such a child has the parent's userfaultfd, and must not fill the parent's pages through it. */
static void unseen_child_leaves_its_parent_alone(void)
{
	parents_bytes = lazy_pages(0);
	child_finish(child_start_by(fork_unseen, protect_the_pages, -1));
	copy_into(parents_bytes, 1, SIZE);
	assert_holds(parents_bytes, 1, SIZE);
}

static const struct suite_case cases[] = {
	CASE(by_fork),
	CASE(by_fork_without_handlers),
	CASE(by_clone_call),
	CASE(by_clone3_call),
	CASE(by_clone),
	CASE(by_clone_with_shared_descriptors),
	CASE(by_clone_in_the_same_memory),
	CASE(by_vfork_in_the_same_memory),
	CASE(first_read_in_a_vfork_child),
	CASE(spawn_with_lazy_arguments),
	CASE(parents_exit_first),
	CASE(fork_handlers_touch_lazy_pages),
	CASE(while_threads_fault_inside_malloc),
	CASE(last_thread_ends_the_process),
	CASE(unseen_child_leaves_its_parent_alone),
};

GROUP(children, cases);
