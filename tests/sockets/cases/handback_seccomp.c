/*
 * A program installs a seccomp filter that allows only what it does itself, and goes on using its
 * sockets. A failed check cannot print under most of these filters, and shows as SIGSYS.
 */
#include "../harness/depth.h"
#include "../harness/filter.h"
#include "../suite.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>

static void echo_once(int fd)
{
	char bytes[4];

	step_reach(1);
	assert_returns(read(fd, bytes, sizeof(bytes)), sizeof(bytes));
	assert_returns(write(fd, bytes, sizeof(bytes)), sizeof(bytes));
}

/* The child has to wait for its request, and the parent still holds the connection. */
static void serve_in_a_child(child_main *run)
{
	struct pair pair = pair_open();
	pid_t child = child_start(run, pair.fd);

	step_await(1);
	await(is_asleep(child));
	send_text(pair.peer, "ping");
	expect_text(pair.peer, "ping");
	child_finish(child);
	assert_talks(pair.fd, pair.peer);
	assert_handed_back(pair.fd);
}

#define CHILD_CASE(name, confine)                  \
	static void name##_in_child(int fd)        \
	{                                          \
		confine;                           \
		echo_once(fd);                     \
		syscall(SYS_exit, EXIT_SUCCESS);   \
	}                                          \
	static void name(void)                     \
	{                                          \
		serve_in_a_child(name##_in_child); \
	}

#define ECHO_CALLS SYS_read, SYS_write, SYS_exit

/* libseccomp, whose header need not be installed. */
static void confine_with_libseccomp(void)
{
	void *library = dlopen("libseccomp.so.2", RTLD_NOW);
	const int calls[] = { ECHO_CALLS };

	assert_non_null(library);
	void *(*init)(uint32_t) = dlsym(library, "seccomp_init");
	int (*add)(void *, uint32_t, int, unsigned, ...) = dlsym(library, "seccomp_rule_add");
	int (*load)(void *) = dlsym(library, "seccomp_load");
	void *context = init(SECCOMP_RET_KILL_PROCESS);

	for (size_t i = 0; i < COUNT(calls); i++)
		assert_returns(add(context, SECCOMP_RET_ALLOW, calls[i], 0), 0);
	assert_returns(load(context), 0);
}

CHILD_CASE(filter_that_kills, filter_by_prctl(ONLY(SECCOMP_RET_KILL_PROCESS, ECHO_CALLS)))
CHILD_CASE(filter_that_traps, filter_all_threads(ONLY(SECCOMP_RET_TRAP, ECHO_CALLS)))
CHILD_CASE(filter_that_fails_calls, filter_by_prctl(ONLY(SECCOMP_RET_ERRNO | EPERM, ECHO_CALLS)))
CHILD_CASE(filter_of_libseccomp, confine_with_libseccomp())
CHILD_CASE(strict_mode, must(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT)))
CHILD_CASE(strict_mode_by_syscall, must(syscall(SYS_seccomp, SECCOMP_SET_MODE_STRICT, 0, NULL)))
CHILD_CASE(second_filter_is_narrower,
	   (filter_by_prctl(ALL_BUT(SYS_bpf)), filter_by_prctl(ALL_BUT(SYS_sched_yield))))

static void confine_as_sshd_does(void)
{
	must(setuid(65534));
	must(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, 0 }));
	filter_by_prctl(ONLY(SECCOMP_RET_KILL_PROCESS, ECHO_CALLS));
}

CHILD_CASE(filter_with_no_rights_or_descriptors, confine_as_sshd_does())

/* Strict mode also forbids reading the CPU's clock, which copy elision does for large reads. */
static void read_much_in_strict_mode(int fd)
{
	static char bytes[MIB];

	must(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT));
	while (must(read(fd, bytes, sizeof(bytes) / 2)))
		memcpy(bytes + sizeof(bytes) / 2, bytes, sizeof(bytes) / 2);
	syscall(SYS_exit, EXIT_SUCCESS);
}

static void large_reads_in_strict_mode(void)
{
	struct pair pair = pair_open();
	pid_t child = child_start(read_much_in_strict_mode, pair.fd);

	stream_send(pair.peer, 0, 16 * MIB);
	must(shutdown(pair.peer, SHUT_WR));
	child_finish(child);
}

/* What the harness needs to wait for threads and children, and to end. */
#define CASE_CALLS                                                                                \
	SYS_read, SYS_write, SYS_sendto, SYS_recvfrom, SYS_close, SYS_clock_nanosleep, SYS_futex, \
		SYS_madvise, SYS_munmap, SYS_rt_sigprocmask, SYS_exit, SYS_exit_group

#ifdef SYS_poll
#define WAIT_CALLS SYS_poll, SYS_pselect6, SYS_epoll_wait
#else
#define WAIT_CALLS SYS_ppoll, SYS_pselect6, SYS_epoll_pwait
#endif

#define KILL_BUT(...) ONLY(SECCOMP_RET_KILL_PROCESS, CASE_CALLS, __VA_ARGS__)

static void greet(int fd)
{
	send_text(fd, "x");
}

static struct listener listener;

static void connect_when_told(int fd)
{
	(void)fd;
	step_await(1);
	expect_text(peer_connect(listener.address), "welcome");
}

static void sleeping_threads_go_on(void)
{
	struct pair pairs[] = { pair_open(), pair_open(), pair_open(), pair_open() };
	int set = watch_one(pairs[3].fd, EPOLLIN);

	listener = tested_listener(BACKLOG);
	pid_t client = child_start(connect_when_told, -1);

	set_timeout(pairs[0].fd, SO_RCVTIMEO, WAIT_LIMIT_MS);
	struct task *tasks[] = {
		task_block(call_recv, pairs[0].fd),	 task_block(call_poll_in, pairs[1].fd),
		task_block(call_select_in, pairs[2].fd), task_block(call_epoll_wait, set),
		task_block(call_epoll_wait, set),	 task_block(call_accept, listener.fd)
	};

	filter_all_threads(KILL_BUT(WAIT_CALLS, SYS_accept, SYS_wait4));
	for (size_t i = 0; i < COUNT(tasks); i++)
		assert_still_blocked(tasks[i]);
	for (size_t i = 0; i < COUNT(pairs); i++)
		send_text(pairs[i].peer, "x");
	step_reach(1);
	assert_returns(task_finish(tasks[0]), 1);
	assert_returns(task_finish(tasks[1]), POLLIN);
	assert_returns(task_finish(tasks[2]), 1);
	assert_returns(task_finish(tasks[3]), pairs[3].fd);
	assert_returns(task_finish(tasks[4]), pairs[3].fd);
	send_text(must(task_finish(tasks[5])), "welcome");
	child_finish(client);
}

static char *outgoing;

static long call_send_much(int fd)
{
	return write(fd, outgoing, BEYOND_BUFFERS / 2);
}

static void blocked_write_is_finished(void)
{
	static char bytes[65536];
	struct pair pair = pair_open();

	outgoing = stream_make(BEYOND_BUFFERS / 2);
	struct task *writer = task_block(call_send_much, pair.fd);

	filter_all_threads(ONLY(SECCOMP_RET_KILL_PROCESS, CASE_CALLS));
	for (size_t at = 0, got; at < BEYOND_BUFFERS / 2; at += got) {
		got = must(read(pair.peer, bytes, sizeof(bytes)));
		assert_memory_equal(bytes, outgoing + at, got);
	}
	assert_returns(task_finish(writer), BEYOND_BUFFERS / 2);
}

static void epoll_set_keeps_its_entries(void)
{
	struct pair pair = pair_holding("early");

	listener = tested_listener(BACKLOG);
	pid_t client = child_start(connect_when_told, -1);
	int set = watch_one(listener.fd, EPOLLIN);

	must(watch(set, EPOLL_CTL_ADD, pair.fd, EPOLLIN));
	filter_by_prctl(KILL_BUT(WAIT_CALLS, SYS_accept, SYS_wait4));
	expect_event(set, pair.fd, EPOLLIN);
	expect_text(pair.fd, "early");
	expect_no_event(set);
	step_reach(1);
	expect_event(set, listener.fd, EPOLLIN);
	send_text(must(call_accept(listener.fd)), "welcome");
	child_finish(client);
}

static void confine_and_greet(int fd)
{
	filter_by_prctl(ONLY(SECCOMP_RET_KILL_PROCESS, CASE_CALLS));
	greet(fd);
}

static void parent_stays_accelerated(void)
{
	struct pair shared = pair_open();
	int set = watch_one(shared.fd, EPOLLIN);

	child_finish(child_start(confine_and_greet, shared.peer));
	expect_event(set, shared.fd, EPOLLIN);
	expect_text(shared.fd, "x");
	struct pair later = pair_open();

	must(watch(set, EPOLL_CTL_ADD, later.fd, EPOLLIN));
	for (int round = 0; round < 3; round++) {
		struct task *waiter = task_block(call_epoll_wait, set);

		send_text(later.peer, "y");
		assert_returns(task_finish(waiter), later.fd);
		expect_text(later.fd, "y");
	}
	assert_undisturbed(later);
	assert_handed_back(shared.fd);
}

static void other_hooks_add_no_call(void)
{
	struct pair pair = pair_open();
	const struct itimerval often = { { 0, 100 }, { 0, 100 } };

	count_signal(SIGALRM, SA_RESTART);
	filter_by_prctl(KILL_BUT(SYS_clone, SYS_set_robust_list, SYS_wait4, SYS_mmap, SYS_mprotect,
				 SYS_mlock, SYS_rt_sigaction, SYS_rt_sigreturn, SYS_setitimer,
				 SYS_socket, SYS_epoll_create1, SYS_dup, SYS_close_range,
				 SYS_setresuid, SYS_prlimit64, WAIT_CALLS));
	must(setitimer(ITIMER_REAL, &often, NULL));
	while (signals_counted() < 100)
		must(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = SIG_IGN }, NULL));
	must(setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL));
	void *page = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	must(mprotect(page, 4096, PROT_READ | PROT_WRITE));
	must(mlock(page, 4096));
	must(munmap(page, 4096));
	must(close(must(socket(AF_INET, SOCK_STREAM, 0))));
	must(close(must(epoll_create1(0))));
	must(setresuid(-1, -1, -1));
	must(setrlimit(RLIMIT_AS, &(struct rlimit){ RLIM_INFINITY, RLIM_INFINITY }));
	must(close(must(dup(pair.fd))));
	closefrom(100);
	child_finish(child_start(greet, pair.fd));
	expect_text(pair.peer, "x");
}

/* The socket is closed on exec, so only the filter sends it to the kernel. */
static void filter_is_inherited_over_exec(void)
{
	struct pair pair = pair_cloexec();

	filter_by_prctl(ALL_BUT(SYS_sched_yield, SYS_sendmsg, SYS_getpid));
	assert_handed_back(pair.fd);
	exec_case("seccomp/sockets_work", false);
}

static void forbidden_call_fails_as_the_filter_says(void)
{
	struct pair pair = pair_open();

	filter_by_prctl(
		filter_of(SECCOMP_RET_ERRNO | EACCES, SECCOMP_RET_ALLOW, CALLS(SYS_writev)));
	assert_fails(writev(pair.fd, &(struct iovec){ "x", 1 }, 1), EACCES);
	assert_handed_back(pair.fd);
}

static void confine(void)
{
	filter_by_prctl(ALL_BUT(SYS_sched_yield));
}

static void hand_back_fits_a_small_stack(void)
{
	struct pair pair = pair_holding("unread");

	watch_one(tested_listener(BACKLOG).fd, EPOLLIN);
	assert_fits(confine, ANY_CALL_BYTES);
	assert_handed_back(pair.fd);
}

static const struct suite_case cases[] = {
	CASE(filter_that_kills),
	CASE(filter_that_traps),
	CASE(filter_that_fails_calls),
	CASE(filter_of_libseccomp),
	CASE(strict_mode),
	CASE(strict_mode_by_syscall),
	CASE(second_filter_is_narrower),
	CASE(filter_with_no_rights_or_descriptors),
	CASE(large_reads_in_strict_mode),
	CASE(sleeping_threads_go_on),
	CASE(blocked_write_is_finished),
	CASE(epoll_set_keeps_its_entries),
	CASE(parent_stays_accelerated),
	CASE(other_hooks_add_no_call),
	CASE(filter_is_inherited_over_exec),
	CASE(forbidden_call_fails_as_the_filter_says),
	CASE(hand_back_fits_a_small_stack),
};

GROUP(handback_seccomp, cases);
