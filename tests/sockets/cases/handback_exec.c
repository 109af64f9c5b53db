/* Another program uses a connection that it has inherited, by every way to start one. */
#include "../harness/filter.h"
#include "../suite.h"

#include <execinfo.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* The shell's redirections take only descriptors of one digit. */
enum {
	INHERITED = 9
};

#define SHELL "/bin/sh"
#define SCRIPT "read word <&9 && printf %s \"$word$word\" >&9"

static char *const arguments[] = { "sh", "-c", SCRIPT, NULL };
static char *const no_environment[] = { NULL };

/* The other program takes over in the middle of the stream, and this one goes on after it. */
static void assert_program_answers(child_main *run)
{
	struct pair pair = pair_cloexec();

	assert_true(pair.fd < INHERITED && pair.peer < INHERITED);
	deliver(pair, "mine ab\nrest");
	expect_text(pair.fd, "mine ");
	send_text(pair.fd, "first ");
	run(pair.fd);
	assert_handed_back(pair.fd);
	expect_text(pair.peer, "first abab");
	expect_text(pair.fd, "rest");
	close(INHERITED);
	must(close(pair.fd));
	expect_end(pair.peer);
}

#define EXEC_CASE(name, call)                               \
	static void exec_##name(int fd)                     \
	{                                                   \
		dup2(fd, INHERITED);                        \
		call;                                       \
	}                                                   \
	static void fork_and_##name(int fd)                 \
	{                                                   \
		child_finish(child_start(exec_##name, fd)); \
	}                                                   \
	static void through_##name(void)                    \
	{                                                   \
		assert_program_answers(fork_and_##name);    \
	}

EXEC_CASE(execve, execve(SHELL, arguments, no_environment))
EXEC_CASE(execv, execv(SHELL, arguments))
EXEC_CASE(execvp, execvp("sh", arguments))
EXEC_CASE(execvpe, execvpe("sh", arguments, no_environment))
EXEC_CASE(execl, execl(SHELL, "sh", "-c", SCRIPT, NULL))
EXEC_CASE(execle, execle(SHELL, "sh", "-c", SCRIPT, NULL, no_environment))
EXEC_CASE(execlp, execlp("sh", "sh", "-c", SCRIPT, NULL))
EXEC_CASE(fexecve, fexecve(must(open(SHELL, O_RDONLY)), arguments, environ))
EXEC_CASE(execveat, execveat(AT_FDCWD, SHELL, arguments, environ, 0))
EXEC_CASE(syscall, syscall(SYS_execve, SHELL, arguments, environ))

static void copy_close_the_rest_and_exec(int fd)
{
	dup2(fd, INHERITED);
	close_range(STDERR_FILENO + 1, INHERITED - 1, 0);
	close_range(INHERITED + 1, ~0u, 0);
	execv(SHELL, arguments);
}

static void run_vfork(int fd)
{
	child_finish(child_start_by_vfork(copy_close_the_rest_and_exec, fd));
}

static void through_vfork(void)
{
	assert_program_answers(run_vfork);
}

static void spawn_with(const posix_spawn_file_actions_t *actions)
{
	pid_t child;

	assert_returns(posix_spawnp(&child, "sh", actions, NULL, arguments, environ), 0);
	child_finish(child);
}

static void run_spawn(int fd)
{
	must(dup2(fd, INHERITED));
	spawn_with(NULL);
}

static void through_posix_spawn(void)
{
	assert_program_answers(run_spawn);
}

static void run_spawn_with_an_action(int fd)
{
	posix_spawn_file_actions_t actions;

	assert_returns(posix_spawn_file_actions_init(&actions), 0);
	assert_returns(posix_spawn_file_actions_adddup2(&actions, fd, INHERITED), 0);
	spawn_with(&actions);
}

static void through_a_spawn_action(void)
{
	assert_program_answers(run_spawn_with_an_action);
}

static void run_system(int fd)
{
	must(dup2(fd, INHERITED));
	assert_returns(system(SCRIPT), 0); /* NOLINT(cert-env33-c) */
}

static void through_system(void)
{
	assert_program_answers(run_system);
}

static void run_popen(int fd)
{
	must(dup2(fd, INHERITED));
	assert_returns(pclose(popen(SCRIPT, "r")), 0); /* NOLINT(cert-env33-c) */
}

static void through_popen(void)
{
	assert_program_answers(run_popen);
}

static void fail_to_exec(int fd)
{
	must(fcntl(fd, F_SETFD, 0));
	assert_fails(execl("/nonexistent", "nonexistent", NULL), ENOENT);
}

static void failed_exec_loses_nothing(void)
{
	struct pair pair = pair_holding("kept");

	fail_to_exec(pair.fd);
	expect_text(pair.fd, "kept");
	assert_talks(pair.fd, pair.peer);
}

static void become_cat(int fd)
{
	must(dup2(fd, STDIN_FILENO));
	must(dup2(fd, STDOUT_FILENO));
	closefrom(STDERR_FILENO + 1);
	must(execlp("cat", "cat", NULL));
}

static void program_is_the_last_holder(void)
{
	struct pair pair = pair_cloexec();
	pid_t child = child_start(become_cat, pair.fd);
	struct task *reader = task_start(call_drain, pair.peer);

	must(close(pair.fd));
	stream_send(pair.peer, 0, 4 * MIB);
	must(shutdown(pair.peer, SHUT_WR));
	assert_returns(task_finish(reader), 4 * MIB);
	child_finish(child);
}

static void server_that_execs_for_each_client(void)
{
	struct listener listener = tested_listener(BACKLOG);

	set_cloexec(listener.fd);
	for (int i = 0; i < 20; i++) {
		int peer = peer_queue_on(listener);
		int fd = tested_accept(listener.fd);
		pid_t child = child_start(become_cat, fd);

		must(close(fd));
		send_text(peer, "echo");
		must(shutdown(peer, SHUT_WR));
		expect_text(peer, "echo");
		expect_end(peer);
		must(close(peer));
		child_finish(child);
	}
}

static void exec_true(int fd)
{
	(void)fd;
	execl("/bin/true", "true", NULL);
}

static void vfork_child_inherits_both_ends(void)
{
	struct pair pair = pair_holding("kept");
	int set = watch_one(pair.peer, EPOLLIN);

	settings_apply(pair.peer);
	set_nonblocking(pair.peer, true);
	child_finish(child_start_by_vfork(exec_true, -1));
	assert_fails(call_recv(pair.peer), EAGAIN);
	assert_settings(pair.peer);
	send_text(pair.fd, "also");
	expect_event(set, pair.peer, EPOLLIN);
	expect_text(pair.peer, "also");
	expect_text(pair.fd, "kept");
	assert_handed_back(pair.fd);
	assert_handed_back(pair.peer);
	must(close(pair.peer));
	expect_end(pair.fd);
}

static int target;

static void move_and_exec(int fd)
{
	dup2(fd, target);
	exec_true(fd);
}

static void vfork_child_moves_one_connection_onto_another(void)
{
	struct pair moved = pair_cloexec();
	struct pair covered = pair_cloexec();

	target = covered.fd;
	child_finish(child_start_by_vfork(move_and_exec, moved.fd));
	assert_handed_back(moved.fd);
	assert_talks(moved.fd, moved.peer);
	assert_undisturbed(covered);
}

static _Atomic bool child_has_begun, thread_has_finished;

static long call_hand_back_beside_the_child(int fd)
{
	await(child_has_begun);
	set_int_option(fd, SOL_SOCKET, SO_PRIORITY, 1);
	thread_has_finished = true;
	return 0;
}

static void echo_a_line_after_the_other_thread(int fd)
{
	child_has_begun = true;
	/*
	 * Give the other thread time to hand back. Under the shim it waits for this child instead.
	 */
	for (int ms = 0; ms < 2 * TIMEOUT_MS && !thread_has_finished; ms++)
		usleep(1000);
	if (dup2(fd, STDIN_FILENO) >= 0 && dup2(fd, STDOUT_FILENO) >= 0)
		execlp("head", "head", "-n1", NULL);
	_exit(127);
}

/* Without privilege, a hand-back puts a new socket in the parent's descriptor alone. */
static void another_thread_hands_back_between_vfork_and_exec(void)
{
	struct pair ends = pair_cloexec();

	deliver(ends, "line\n");
	must(seteuid(65534));
	struct task *thread = task_start(call_hand_back_beside_the_child, ends.fd);

	child_finish(child_start_by_vfork(echo_a_line_after_the_other_thread, ends.fd));
	task_finish(thread);
	expect_text(ends.peer, "line\n");
	assert_talks(ends.fd, ends.peer);
}

static long call_close_beside_the_child(int fd)
{
	await(child_has_begun);
	must(close(fd));
	thread_has_finished = true;
	return 0;
}

static void wait_for_the_other_thread(int fd)
{
	child_has_begun = true;
	for (int tries = 0; tries < 500 && !thread_has_finished; tries++)
		usleep(10000);
	if (thread_has_finished)
		exec_true(fd);
}

static void vfork_child_waits_for_another_thread(void)
{
	struct pair ends = pair_cloexec();
	struct task *thread = task_start(call_close_beside_the_child, ends.fd);

	child_finish(child_start_by_vfork(wait_for_the_other_thread, -1));
	task_finish(thread);
	expect_end(ends.peer);
}

static int fatal_call;

/* Under the shim the child dies inside dup2(), which hands the connection back. */
static void die_while_passing_on(int fd)
{
	filter_unseen(ALL_BUT(fatal_call));
	dup2(fd, STDIN_FILENO);
	syscall(fatal_call, -1, 0, 0);
}

static void assert_survives_child_killed_at(int call)
{
	struct pair ends = pair_cloexec();
	int status;

	fatal_call = call;
	deliver(ends, "kept");
	must(prctl(PR_SET_DUMPABLE, 0));
	must(waitpid(child_start_by_vfork(die_while_passing_on, ends.fd), &status, 0));
	must(prctl(PR_SET_DUMPABLE, 1));
	assert_int_equal(status, SIGSYS);

	/* Signals are not put off, acceld's replies match the requests, and no lock is stuck. */
	int signals = signals_counted();

	must(raise(SIGUSR1));
	assert_int_equal(signals_counted(), signals + 1);
	assert_undisturbed(pair_open());
	expect_text(ends.fd, "kept");
	assert_talks(ends.fd, ends.peer);
	must(close(ends.fd));
	expect_end(ends.peer);
}

static long call_close(int fd)
{
	return close(fd);
}

static void vfork_child_is_killed_inside_a_call(void)
{
	count_signal(SIGUSR1, 0);
	/* Before a request to acceld, and between the request and its reply. */
	assert_survives_child_killed_at(SYS_sendmsg);
	assert_survives_child_killed_at(SYS_recvmsg);
	assert_returns(task_finish(task_start(call_close, pair_open().fd)), 0);
}

static void vfork_child_is_killed_beside_another_thread(void)
{
	struct pair other = pair_cloexec();
	struct task *reader = task_block(call_recv, other.fd);

	count_signal(SIGUSR1, 0);
	assert_survives_child_killed_at(SYS_recvmsg);
	send_text(other.peer, "x");
	assert_returns(task_finish(reader), 1);
	assert_returns(task_finish(task_start(call_close, other.fd)), 0);
}

static volatile sig_atomic_t frames_seen;

static void take_backtrace(int number)
{
	void *frames[32];

	(void)number;
	/* NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c): profilers do this. */
	frames_seen = backtrace(frames, COUNT(frames));
}

/* An unwinder that takes one of these words for a return address will crash. */
__attribute__((noinline)) static void spoil_unused_stack(void)
{
	volatile uintptr_t words[64];

	for (size_t i = 0; i < COUNT(words); i++)
		words[i] = 8;
}

__attribute__((noinline)) static pid_t vfork_and_signal_parent(pid_t thread)
{
	/* The array moves the top of the stack well into the spoilt words. */
	volatile pid_t ids[16];

	ids[8] = thread;
	/* NOLINTBEGIN(clang-analyzer-*.vfork,clang-analyzer-unix.Vfork) */
	pid_t child = vfork();

	if (!child)
		_exit(tgkill(getppid(), ids[8], SIGPROF));
	/* NOLINTEND(clang-analyzer-*.vfork,clang-analyzer-unix.Vfork) */
	return child;
}

static void profiler_samples_the_return_from_vfork(void)
{
	struct pair ends = pair_cloexec();
	pid_t thread = gettid();

	task_block(call_recv, ends.fd);
	/* The first call loads the unwinder. */
	take_backtrace(0);
	frames_seen = 0;
	assert_true(signal(SIGPROF, take_backtrace) != SIG_ERR);
	spoil_unused_stack();
	child_finish(must(vfork_and_signal_parent(thread)));
	assert_true(frames_seen > 0);
}

static int pipe_ends[2];

static long call_splice_to(int fd)
{
	return splice(pipe_ends[0], NULL, fd, NULL, MIB, 0);
}

/* The call waits for the pipe, so the parent notices the hand-back only after the close. */
static void waiting_call_outlives_a_vfork_and_a_close(void)
{
	struct pair pair = pair_open();

	must(pipe2(pipe_ends, O_CLOEXEC));
	struct task *mover = task_block(call_splice_to, pair.fd);

	by_vfork(pair.fd);
	must(close(pair.fd));
	assert_returns(write(pipe_ends[1], "abc", 3), 3);
	assert_returns(task_finish(mover), 3);
	expect_text(pair.peer, "abc");
	expect_end(pair.peer);
}

static const struct suite_case cases[] = {
	CASE(through_execve),
	CASE(through_execv),
	CASE(through_execvp),
	CASE(through_execvpe),
	CASE(through_execl),
	CASE(through_execle),
	CASE(through_execlp),
	CASE(through_fexecve),
	CASE(through_execveat),
	CASE(through_syscall),
	CASE(through_vfork),
	CASE(through_posix_spawn),
	CASE(through_a_spawn_action),
	CASE(through_system),
	CASE(through_popen),
	CASE(failed_exec_loses_nothing),
	CASE(program_is_the_last_holder),
	CASE(server_that_execs_for_each_client),
	CASE(another_thread_hands_back_between_vfork_and_exec),
	CASE(vfork_child_waits_for_another_thread),
	CASE(vfork_child_is_killed_inside_a_call),
	CASE(vfork_child_is_killed_beside_another_thread),
	CASE(profiler_samples_the_return_from_vfork),
	CASE(vfork_child_inherits_both_ends),
	CASE(vfork_child_moves_one_connection_onto_another),
	CASE(waiting_call_outlives_a_vfork_and_a_close),
};

GROUP(handback_exec, cases);
