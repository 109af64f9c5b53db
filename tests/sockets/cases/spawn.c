/* Starting other programs, and self-confinement, disturb no connection that is closed on exec. */
#include "../harness/raw.h"
#include "../suite.h"

#include <grp.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>

enum {
	NOBODY = 65534,
	USUAL_LIMIT = 1024
};

static char *const succeed[] = { "true", NULL };

/* A connection with unread data and an epoll entry, and a listener, all survive the action. */
static void assert_survives(child_main *action)
{
	struct listener listener = tested_listener(BACKLOG);
	struct pair pair = pair_cloexec();
	int set = watch_one(pair.fd, EPOLLIN);

	/* A set that another program inherits takes its sockets to the kernel. */
	set_cloexec(set);
	set_cloexec(listener.fd);
	deliver(pair, "kept");
	action(pair.fd);

	expect_event(set, pair.fd, EPOLLIN);
	expect_text(pair.fd, "kept");
	assert_undisturbed(pair);
	peer_queue_on(listener);
	tested_accept(listener.fd);
	assert_undisturbed(pair_open());
	must(close(pair.fd));
	expect_end(pair.peer);
}

static child_main *vfork_action;

static void act_and_exec(int fd)
{
	vfork_action(fd);
	execv("/bin/true", succeed);
}

static void run_vfork(int fd)
{
	child_finish(child_start_by_vfork(act_and_exec, fd));
}

static void assert_survives_vfork(child_main *action)
{
	vfork_action = action;
	assert_survives(run_vfork);
}

static void close_one(int fd)
{
	close(fd);
}

static void close_all(int fd)
{
	(void)fd;
	close_range(STDERR_FILENO + 1, ~0u, 0);
}

static void overwrite_all(int fd)
{
	for (fd = STDERR_FILENO + 1; fd < USUAL_LIMIT; fd++)
		dup2(STDERR_FILENO, fd);
	/* Free a descriptor. Under the usual limit, the next program's loader would have none. */
	close(STDERR_FILENO + 1);
}

static void reuse_the_number(int fd)
{
	close(fd);
	dup2(socket(AF_INET, SOCK_STREAM, 0), fd);
}

static void vfork_child_closes(void)
{
	assert_survives_vfork(close_one);
}

static void vfork_child_closes_a_range(void)
{
	assert_survives_vfork(close_all);
}

static void vfork_child_overwrites_everything(void)
{
	assert_survives_vfork(overwrite_all);
}

static void vfork_child_reuses_the_number(void)
{
	assert_survives_vfork(reuse_the_number);
}

static void reset_the_handler(int fd)
{
	(void)fd;
	(void)signal(SIGUSR1, SIG_DFL);
}

static void vfork_child_resets_only_its_own_handlers(void)
{
	count_signal(SIGUSR1, 0);
	assert_survives_vfork(reset_the_handler);
	must(raise(SIGUSR1));
	assert_int_equal(signals_counted(), 1);
}

static void run_spawn(int fd)
{
	posix_spawn_file_actions_t actions;
	pid_t child;

	assert_returns(posix_spawn_file_actions_init(&actions), 0);
	assert_returns(posix_spawn_file_actions_addclose(&actions, fd), 0);
	assert_returns(posix_spawnp(&child, "true", &actions, NULL, succeed, environ), 0);
	child_finish(child);
	assert_returns(posix_spawn(&child, "/nonexistent", NULL, NULL, succeed, environ), ENOENT);
}

static void beside_posix_spawn(void)
{
	assert_survives(run_spawn);
}

static void run_system(int fd)
{
	(void)fd;
	assert_returns(system("exit 3"), W_EXITCODE(3, 0)); /* NOLINT(cert-env33-c) */
}

static void beside_system(void)
{
	assert_survives(run_system);
}

/* NOLINTBEGIN(cert-env33-c) */
static sighandler_t handler_of(int number)
{
	struct sigaction action;

	must(sigaction(number, NULL, &action));
	return action.sa_handler;
}

static void system_sets_signals_aside(void)
{
	sigset_t blocked;

	count_signal(SIGINT, 0);
	assert_true(signal(SIGQUIT, SIG_IGN) != SIG_ERR);
	struct pair pair = pair_cloexec();

	assert_true(system(NULL));
	assert_returns(system("kill -INT $PPID; kill -QUIT $$; kill -INT $$"), SIGINT);
	assert_int_equal(signals_counted(), 0);
	must(raise(SIGINT));
	assert_int_equal(signals_counted(), 1);
	assert_ptr_equal(handler_of(SIGQUIT), SIG_IGN);
	must(sigprocmask(SIG_BLOCK, NULL, &blocked));
	assert_false(sigismember(&blocked, SIGCHLD));
	assert_true(signal(SIGCHLD, SIG_IGN) != SIG_ERR);
	assert_fails(system("exit 0"), ECHILD);
	assert_undisturbed(pair);
}

static long call_system_until_a_line_comes(int fd)
{
	char command[64];

	(void)snprintf(command, sizeof(command), "read line </dev/fd/%d", fd);
	return system(command);
}
/* NOLINTEND(cert-env33-c) */

static void other_handler(int number)
{
	(void)number;
}

static void system_restores_the_actions_that_it_found(void)
{
	struct pair pair = pair_cloexec();
	int ends[2];

	must(pipe(ends));
	count_signal(SIGQUIT, 0);
	sighandler_t found = handler_of(SIGQUIT);
	struct task *caller = task_start(call_system_until_a_line_comes, ends[0]);

	await(handler_of(SIGQUIT) == SIG_IGN);
	/* Only the last caller of system() to return restores the signal actions. */
	run_system(-1);
	assert_ptr_equal(signal(SIGQUIT, other_handler), SIG_IGN);
	assert_returns(write(ends[1], "\n", 1), 1);
	assert_returns(task_finish(caller), 0);
	assert_ptr_equal(handler_of(SIGQUIT), found);
	assert_undisturbed(pair);
}

static void cancelled_system_ends_its_shell(void)
{
	struct pair pair = pair_cloexec();
	int ends[2];

	must(pipe(ends));
	count_signal(SIGQUIT, 0);
	struct task *caller = task_start(call_system_until_a_line_comes, ends[0]);

	await(handler_of(SIGQUIT) == SIG_IGN);
	task_cancel(caller);
	assert_fails(waitpid(-1, NULL, WNOHANG), ECHILD);
	must(raise(SIGQUIT));
	assert_int_equal(signals_counted(), 1);
	assert_undisturbed(pair);
}

static void run_popen(int fd)
{
	FILE *output = popen("printf x", "r"); /* NOLINT(cert-env33-c) */

	(void)fd;
	assert_non_null(output);
	assert_returns(fgetc(output), 'x');
	assert_returns(pclose(output), 0);
}

static void beside_popen(void)
{
	assert_survives(run_popen);
}

static void drop_root(int fd)
{
	(void)fd;
	must(setgroups(0, NULL));
	must(setgid(NOBODY));
	must(setuid(NOBODY));
}

static void enter_an_empty_root(int fd)
{
	char path[] = "/tmp/socket-suite-XXXXXX";

	(void)fd;
	assert_non_null(mkdtemp(path));
	must(chdir(path));
	must(rmdir(path));
	must(chroot("."));
}

static void confine(int fd)
{
	enter_an_empty_root(fd);
	drop_root(fd);
}

/* Any user may reach the tests' acceld, so a chroot that no hook sees puts it out of reach. */
static void set_user_by_number(int fd)
{
	(void)fd;
	must(syscall(SYS_setuid, getuid()));
	must(RAW(chroot, "/proc", 0, 0));
}

static struct listener remote;

/* The peers' sockets are made first, since a confined process cannot enter their namespace. */
static void connect_after(child_main *confinement, bool used_before)
{
	remote = peer_listener();
	struct pair old = used_before ? pair_open() : (struct pair){ -1, -1 };

	confinement(-1);
	int fd = tested_connect(remote.address);

	assert_talks(fd, peer_accept(remote.fd));
	if (used_before)
		assert_undisturbed(old);
}

static void connects_after_setuid(void)
{
	connect_after(drop_root, true);
}

static void connects_after_chroot(void)
{
	connect_after(enter_an_empty_root, true);
}

static void first_connects_after_chroot_and_setuid(void)
{
	connect_after(confine, false);
}

static void first_connects_after_setuid_by_number(void)
{
	connect_after(set_user_by_number, false);
}

static void accept_and_greet(int fd)
{
	send_text(tested_accept(fd), "hello");
}

static void work_confined(int fd)
{
	confine(fd);
	child_finish(child_start(accept_and_greet, fd));
}

static void assert_worker_greets(child_main *work)
{
	struct listener listener = tested_listener(BACKLOG);
	pid_t child = child_start(work, listener.fd);

	must(close(listener.fd));
	int peer = peer_connect(listener.address);

	expect_text(peer, "hello");
	expect_end(peer);
	child_finish(child);
}

static void confined_worker_forks_and_accepts(void)
{
	assert_worker_greets(work_confined);
}

static void work_as_a_daemon(int fd)
{
	must(daemon(0, 1));
	/*
	 * This process has left the process group that the runner kills, so it must end by itself.
	 */
	alarm(WAIT_LIMIT_MS / 1000);
	accept_and_greet(fd);
}

static void daemon_keeps_its_listener(void)
{
	assert_worker_greets(work_as_a_daemon);
}

static void lower_the_limit(int fd)
{
	(void)fd;
	must(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 64, 64 }));
	child_kill(child_start(child_idles, fd));
}

static void lower_descriptor_limit(void)
{
	assert_survives(lower_the_limit);
}

static void clear_the_environment(int fd)
{
	(void)fd;
	for (char **variable = environ; *variable; variable++)
		if (strncmp(*variable, "CMOCKA", strlen("CMOCKA")) != 0)
			memset(*variable, 'x', strlen(*variable));
}

static void overwritten_environment(void)
{
	clear_the_environment(-1);
	assert_survives(clear_the_environment);
}

static const struct suite_case cases[] = {
	CASE(vfork_child_closes),
	CASE(vfork_child_closes_a_range),
	CASE(vfork_child_overwrites_everything),
	CASE(vfork_child_reuses_the_number),
	CASE(vfork_child_resets_only_its_own_handlers),
	CASE(beside_posix_spawn),
	CASE(beside_system),
	CASE(system_sets_signals_aside),
	CASE(system_restores_the_actions_that_it_found),
	CASE(cancelled_system_ends_its_shell),
	CASE(beside_popen),
	CASE(connects_after_setuid),
	CASE(connects_after_chroot),
	CASE(first_connects_after_chroot_and_setuid),
	CASE(first_connects_after_setuid_by_number),
	CASE(confined_worker_forks_and_accepts),
	CASE(daemon_keeps_its_listener),
	CASE(lower_descriptor_limit),
	CASE(overwritten_environment),
};

GROUP(spawn, cases);
