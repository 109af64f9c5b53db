/* A connection ends when the last process that holds it closes it, exits or is killed. */
#include <dirent.h>
#include <stdlib.h>
#include <string.h>

#include "../harness/raw.h"
#include "../suite.h"

#include <pthread.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

/* The peer sees nothing while the child lives, although the parent has closed. */
static pid_t leave_to_a_child(struct pair pair, child_main *run)
{
	pid_t child = child_start(run, pair.fd);

	must(close(pair.fd));
	assert_quiet(pair.peer, POLLIN);
	step_reach(1);
	return child;
}

static void assert_fin_follows(child_main *run)
{
	struct pair pair = pair_cloexec();

	leave_to_a_child(pair, run);
	expect_text(pair.peer, "last");
	expect_end(pair.peer);
}

static void say_last_words(int fd)
{
	step_await(1);
	send_text(fd, "last");
}

static void then_close(int fd)
{
	say_last_words(fd);
	must(close(fd));
	child_idles(fd);
}

static void then_exit(int fd)
{
	say_last_words(fd);
	exit(EXIT_SUCCESS);
}

static void then_die(int fd)
{
	say_last_words(fd);
	(void)raise(SIGKILL);
}

static void then_exec(int fd)
{
	say_last_words(fd);
	must(execl("/bin/sleep", "sleep", "60", NULL));
}

static void then_end_the_last_thread(int fd)
{
	say_last_words(fd);
	pthread_exit(NULL);
}

static void then_closefrom(int fd)
{
	say_last_words(fd);
	closefrom(STDERR_FILENO + 1);
	child_idles(fd);
}

static void fin_follows_close(void)
{
	assert_fin_follows(then_close);
}

static void fin_follows_closefrom(void)
{
	assert_fin_follows(then_closefrom);
}

static void fin_follows_exit(void)
{
	assert_fin_follows(then_exit);
}

static void fin_follows_exit_without_handlers(void)
{
	assert_fin_follows(say_last_words);
}

static void fin_follows_sigkill(void)
{
	assert_fin_follows(then_die);
}

static void fin_follows_exec(void)
{
	assert_fin_follows(then_exec);
}

static void fin_follows_the_last_thread(void)
{
	assert_fin_follows(then_end_the_last_thread);
}

static void pass_on_to_a_grandchild(int fd)
{
	child_start(say_last_words, fd);
}

static void fin_waits_for_an_orphaned_grandchild(void)
{
	assert_fin_follows(pass_on_to_a_grandchild);
}

static void fin_waits_for_the_parent(void)
{
	struct pair pair = pair_open();

	child_kill(child_start(child_idles, pair.fd));
	assert_quiet(pair.peer, POLLIN);
	assert_undisturbed(pair);
	must(close(pair.fd));
	expect_end(pair.peer);
}

static void close_in_the_child_is_silent_even_with_zero_linger(void)
{
	struct pair pair = pair_holding("unread");

	child_finish(child_start(abort_connection, pair.fd));
	assert_quiet(pair.peer, POLLIN);
	expect_text(pair.fd, "unread");
	must(close(pair.fd));
	await_reset(pair.peer);
}

static void death_with_unread_data_resets(void)
{
	struct pair pair = pair_holding("unread");

	child_kill(leave_to_a_child(pair, child_idles));
	assert_fails(call_recv(pair.peer), ECONNRESET);
}

static void death_with_zero_linger_resets(void)
{
	struct pair pair = pair_open();

	set_linger(pair.fd, 0);
	child_kill(leave_to_a_child(pair, child_idles));
	assert_fails(call_recv(pair.peer), ECONNRESET);
}

static void death_delivers_a_full_buffer(void)
{
	struct pair pair = pair_open();
	long sent = (long)stream_fill(pair.fd, 0);
	pid_t child = child_start(child_idles, pair.fd);

	must(close(pair.fd));
	child_kill(child);
	assert_returns(stream_drain(pair.peer), sent);
}

static void speak_after_a_gap(int fd)
{
	step_await(1);
	send_text(fd, "la");
	usleep(300 * 1000);
	send_text(fd, "st");
}

static void send_after_an_idle_gap_then_exit_arrives(void)
{
	assert_fin_follows(speak_after_a_gap);
}

static void failed_exec_keeps_the_connection(void)
{
	struct pair pair = pair_cloexec();

	assert_fails(execl("/nonexistent", "nonexistent", NULL), ENOENT);
	assert_undisturbed(pair);
}

static void listener_ends_with_its_last_holder(void)
{
	struct listener listener = tested_listener(BACKLOG);
	pid_t child = child_start(child_idles, listener.fd);

	must(close(listener.fd));
	int queued = peer_connect(listener.address);

	assert_quiet(queued, POLLIN);
	child_kill(child);
	await_reset(queued);
	assert_refuses(listener.address);
}

/* A supervisor restarts a server the moment it has reaped the old one. */
static void port_is_free_once_the_holder_is_reaped(void)
{
	struct listener listener = tested_listener(BACKLOG);

	for (int i = 0; i < 20; i++) {
		pid_t child = child_start(child_idles, listener.fd);

		must(close(listener.fd));
		child_kill(child);
		listener.fd = tested_socket(0);
		assert_returns(bind_to(listener.fd, listener.address), 0);
		assert_returns(listen(listener.fd, BACKLOG), 0);
	}
	peer_queue_on(listener);
	tested_accept(listener.fd);
}

static _Atomic long *progress;
static struct listener busy_listener;
static int busy_set;

static void call_everything(int fd)
{
	struct epoll_event event;
	char bytes[3000] = "";

	for (;; ++*progress) {
		send(fd, bytes, sizeof(bytes), MSG_DONTWAIT);
		recv(fd, bytes, sizeof(bytes), MSG_DONTWAIT);
		set_int_option(fd, IPPROTO_TCP, TCP_NODELAY, (int)(*progress & 1));
		watch(busy_set, EPOLL_CTL_ADD, fd, EPOLLIN | EPOLLOUT);
		epoll_wait(busy_set, &event, 1, 0);
		watch(busy_set, EPOLL_CTL_DEL, fd, 0);
		accept(busy_listener.fd, NULL, NULL);
	}
}

static long call_discard(int fd)
{
	char bytes[30000];
	long count;

	while ((count = recv(fd, bytes, sizeof(bytes), 0)) > 0)
		continue;
	return count;
}

static void killed_inside_calls_wedges_nobody(void)
{
	struct pair pair = pair_open();
	struct task *sink = task_start(call_discard, pair.peer);

	progress = shared_counter();
	busy_listener = tested_listener(BACKLOG);
	busy_set = watch_one(busy_listener.fd, EPOLLIN);
	set_nonblocking(busy_listener.fd, true);
	for (int i = 0; i < 60; i++) {
		long goal = *progress + 10;
		pid_t child = child_start(call_everything, pair.fd);

		await(*progress > goal);
		child_kill(child);
	}
	watch(busy_set, EPOLL_CTL_DEL, pair.fd, 0);
	assert_returns(watch(busy_set, EPOLL_CTL_ADD, pair.fd, EPOLLIN), 0);
	send_text(pair.peer, "alive");
	expect_event(busy_set, pair.fd, EPOLLIN);
	expect_text(pair.fd, "alive");
	peer_connect(busy_listener.address);
	expect_event(busy_set, busy_listener.fd, EPOLLIN);
	tested_accept(busy_listener.fd);
	must(close(pair.fd));
	assert_returns(task_finish(sink), 0);
}

/*
 * Acts as a process that is killed after it has taken on the job of waking a daemon, and before it
 * has done so.
 */
static void send_and_wake_nobody(int fd)
{
	DIR *directory = opendir("/proc/self/fd");

	for (struct dirent *entry; directory && (entry = readdir(directory));) {
		char target[32] = "";

		if (readlinkat(dirfd(directory), entry->d_name, target, sizeof(target) - 1) > 0 &&
		    strstr(target, "[eventfd]"))
			RAW(close, strtol(entry->d_name, NULL, 10), 0, 0);
	}
	usleep(QUIET_MS * 1000);
	send_text(fd, "last");
	++*progress;
	for (;;)
		pause();
}

static void killed_before_a_wake_up_wedges_nobody(void)
{
	struct pair pair = pair_open();
	pid_t child;

	progress = shared_counter();
	child = child_start(send_and_wake_nobody, pair.fd);
	await(*progress);
	child_kill(child);
	send_text(pair.fd, " words");
	expect_text(pair.peer, "last words");
}

enum {
	STEPPED_BYTES = 6000, /* more than the first buffer of a connection holds */
	STEPPED_READ = 5000,
};

/* With MSG_TRUNC there is no copy to step through. */
static void stop_and_read(int fd)
{
	must(ptrace(PTRACE_TRACEME, 0, NULL, NULL));
	raise(SIGSTOP);
	recv(fd, NULL, STEPPED_READ, MSG_TRUNC);
	child_idles(fd);
}

/* Kills a reader after @most instructions, or once it has taken its bytes. Returns how many ran. */
static long kill_reader_after(long most)
{
	struct pair pair = pair_open();
	long steps = 0;
	pid_t child;
	int left;

	for (int sent = 0; sent < STEPPED_BYTES; sent += 1000) {
		stream_send(pair.peer, sent, 1000);
		await(unread_bytes(pair.fd) == sent + 1000);
	}
	child = child_start(stop_and_read, pair.fd);
	must(waitpid(child, NULL, 0));
	for (; steps < most && unread_bytes(pair.fd) == STEPPED_BYTES; steps++) {
		must(ptrace(PTRACE_SINGLESTEP, child, NULL, NULL));
		must(waitpid(child, NULL, 0));
	}
	child_kill(child);
	left = unread_bytes(pair.fd);
	assert_true(left == STEPPED_BYTES || left == STEPPED_BYTES - STEPPED_READ);
	stream_expect(pair.fd, STEPPED_BYTES - left, left);
	return steps;
}

static void reader_killed_as_it_takes_its_bytes_spoils_none(void)
{
	long steps = kill_reader_after(100000);

	assert_in_range(steps, 1, 100000 - 1);
	for (long sooner = 1; sooner <= 4; sooner++)
		kill_reader_after(steps - sooner);
}

static void send_for_ever(int fd)
{
	stream_send(fd, 0, SIZE_MAX);
}

static void killed_writer_leaves_a_whole_prefix(void)
{
	for (size_t i = 1; i <= 10; i++) {
		struct pair pair = pair_open();
		pid_t child = child_start(send_for_ever, pair.fd);
		struct task *reader = task_start(call_drain, pair.peer);

		must(close(pair.fd));
		usleep(i * 300);
		child_kill(child);
		must(task_finish(reader));
	}
}

static void block_in_recv(int fd)
{
	call_recv(fd);
}

static void killed_sleeper_takes_no_wakeup(void)
{
	struct pair pair = pair_open();
	pid_t child = child_block(block_in_recv, pair.fd);
	struct task *reader = task_block(call_recv, pair.fd);

	child_kill(child);
	send_text(pair.peer, "x");
	assert_returns(task_finish(reader), 1);
}

static const struct suite_case cases[] = {
	CASE(fin_follows_close),
	CASE(fin_follows_closefrom),
	CASE(fin_follows_exit),
	CASE(fin_follows_exit_without_handlers),
	CASE(fin_follows_sigkill),
	CASE(fin_follows_exec),
	CASE(fin_follows_the_last_thread),
	CASE(fin_waits_for_an_orphaned_grandchild),
	CASE(fin_waits_for_the_parent),
	CASE(close_in_the_child_is_silent_even_with_zero_linger),
	CASE(death_with_unread_data_resets),
	CASE(death_with_zero_linger_resets),
	CASE(death_delivers_a_full_buffer),
	CASE(send_after_an_idle_gap_then_exit_arrives),
	CASE(failed_exec_keeps_the_connection),
	CASE(listener_ends_with_its_last_holder),
	CASE(port_is_free_once_the_holder_is_reaped),
	CASE(killed_inside_calls_wedges_nobody),
	CASE(killed_before_a_wake_up_wedges_nobody),
	CASE(reader_killed_as_it_takes_its_bytes_spoils_none),
	CASE(killed_writer_leaves_a_whole_prefix),
	CASE(killed_sleeper_takes_no_wakeup),
};

GROUP(holders, cases);
