/*
 * Events that strike a connection while its bytes are split between a ring and the kernel: jumps
 * out of a call, closes by another thread, full buffers, and seccomp filters.
 */
#include "../../../common/abi/shim_calls.h"
#include "../harness/filter.h"
#include "../suite.h"

#include <dirent.h>
#include <stdio.h>

/* This fits in a ring, but not in a new socket's receive buffer. */
#define NEARLY_A_RING (240 * 1024)

static bool exchange_avoids_the_kernel(struct pair pair)
{
	uint64_t before = kernel_received(pair.fd);

	read_nothing(pair.fd);
	read_nothing(pair.peer);
	assert_talks(pair.fd, pair.peer);
	return kernel_received(pair.fd) == before;
}

/* Keeps the connection busy. With --expect-rings, it does so until a ring has carried bytes. */
static struct pair warm_up(struct pair pair)
{
	for (int64_t start = now_ms();;) {
		bool has_used_ring = false;

		for (int i = 0; i < 20; i++)
			has_used_ring = exchange_avoids_the_kernel(pair);
		if (has_used_ring || !placement.expect_rings)
			break;
		pause_or_give_up(HERE, "bytes in a ring", start);
	}
	read_nothing(pair.fd);
	read_nothing(pair.peer);
	return pair;
}

static struct pair busy_pair(void)
{
	struct pair pair = pair_open();

	set_int_option(pair.fd, IPPROTO_TCP, TCP_NODELAY, 1);
	set_int_option(pair.peer, IPPROTO_TCP, TCP_NODELAY, 1);
	return warm_up(pair);
}

/* Only the kernel's own call can have queued more than a ring holds. */
static void await_large_write(int fd)
{
	await(queued_bytes(fd) > 2 * NEARLY_A_RING);
}

static sigjmp_buf way_out;

static void jump_out(int number)
{
	siglongjmp(way_out, number);
}

static long send_zeros_until_a_jump(int fd)
{
	static const char *zeros;

	zeros = calloc(1, BEYOND_BUFFERS);
	if (!sigsetjmp(way_out, true))
		return send(fd, zeros, BEYOND_BUFFERS, 0);
	return 0;
}

static void make_it_jump(struct task *task)
{
	assert_true(signal(SIGUSR1, jump_out) != SIG_ERR);
	task_kill(task, SIGUSR1);
	assert_returns(task_finish(task), 0);
}

/* Returns the last of the bytes that it has read. */
static char read_some(int fd)
{
	char bytes[16 * 1024];
	int length = must(recv(fd, bytes, sizeof(bytes), 0));

	assert_true(length > 0);
	return bytes[length - 1];
}

/* The handler runs before the shim has seen how many bytes the kernel took. */
static void jump_out_of_a_write_keeps_the_order(void)
{
	struct pair pair = busy_pair();
	struct task *writer = task_block(send_zeros_until_a_jump, pair.fd);

	await_large_write(pair.fd);
	make_it_jump(writer);
	while (queued_bytes(pair.fd) > NEARLY_A_RING / 2)
		read_some(pair.peer);
	send_text(pair.fd, "!");
	while (read_some(pair.peer) != '!')
		continue;
	must(shutdown(pair.fd, SHUT_WR));
	expect_end(pair.peer);
}

static long receive_all_until_a_jump(int fd)
{
	if (!sigsetjmp(way_out, true))
		return recv(fd, (char[64]){ 0 }, 64, MSG_WAITALL);
	return 0;
}

static void jump_out_of_a_read_hides_no_later_bytes(void)
{
	stay_on_this_cpu();
	struct pair pair = busy_pair();
	struct task *reader = task_block(receive_all_until_a_jump, pair.fd);

	send_text(pair.peer, "lost");
	drain_loopback();
	await(!unread_bytes(pair.fd));
	make_it_jump(reader);
	read_nothing(pair.fd);
	send_text(pair.peer, "abc");
	drain_loopback();
	assert_returns(recv(pair.fd, (char[64]){ 0 }, 64, MSG_DONTWAIT), 3);
}

static pid_t forked_by_handler = -1;
static _Atomic pid_t reading_thread;

static void fork_in_handler(int number)
{
	(void)number;
	forked_by_handler = fork();
}

static long read_until_a_handler_forks(int fd)
{
	reading_thread = gettid();
	assert_fails(recv(fd, &(char){ 0 }, 1, 0), EINTR);
	if (forked_by_handler)
		return forked_by_handler;
	expect_text(fd, "abc");
	_exit(close(fd));
}

/* A thread that sleeps may still be short of the kernel's call. */
static bool is_in_receive_call(pid_t thread)
{
	char path[64], call[32] = "";

	(void)snprintf(path, sizeof(path), "/proc/self/task/%d/syscall", thread);
	int file = must(open(path, O_RDONLY));

	must(read(file, call, sizeof(call) - 1));
	must(close(file));
	long number = strtol(call, NULL, 10);

	return number == SYS_recvfrom || number == SYS_recvmsg;
}

/* Both processes return from the handler into the same call. */
static void handler_forks_during_a_read(void)
{
	struct pair pair = busy_pair();

	must(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = fork_in_handler }, NULL));
	struct task *reader = task_block(read_until_a_handler_forks, pair.fd);

	await(reading_thread && is_in_receive_call(reading_thread) && is_asleep(reading_thread));
	task_kill(reader, SIGUSR1);
	pid_t child = must(task_finish(reader));

	send_text(pair.peer, "abc");
	child_finish(child);
	assert_talks(pair.fd, pair.peer);
}

static int count_shared_mappings(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[512];
	int count = 0;

	assert_non_null(maps);
	while (fgets(line, sizeof(line), maps))
		count += strstr(line, " /dev/zero (deleted)") != NULL;
	must(fclose(maps));
	return count;
}

static int mappings_before_the_fork;

static void close_and_drop_privileges(int others)
{
	must(close(others));
	must(setuid(65534));
	assert_int_equal(count_shared_mappings(), mappings_before_the_fork);
}

/* Whoever can write the record that a connection's holders share can have it reset. */
static void child_without_privilege_keeps_no_record_of_others(void)
{
	struct pair kept = busy_pair(), others = busy_pair();

	mappings_before_the_fork = count_shared_mappings();
	child_finish(child_start(close_and_drop_privileges, others.fd));
	assert_talks(kept.fd, kept.peer);
	assert_talks(others.fd, others.peer);
}

static long write_two_buffers(int fd)
{
	char *bytes = stream_make(BEYOND_BUFFERS / 4 + 100);
	const struct iovec buffers[] = { { bytes, BEYOND_BUFFERS / 4 },
					 { bytes + BEYOND_BUFFERS / 4, 100 } };

	return writev(fd, buffers, COUNT(buffers));
}

/* A ring takes the start of the first buffer, so the kernel gets the rest in several calls. */
static void write_does_not_follow_a_reused_number(void)
{
	struct pair pair = busy_pair();
	struct task *writer = task_block(write_two_buffers, pair.fd);
	int stranger[2];

	await_large_write(pair.fd);
	must(socketpair(AF_UNIX, SOCK_STREAM, 0, stranger));
	assert_returns(dup2(stranger[0], pair.fd), pair.fd);
	long received = stream_drain(pair.peer);

	assert_returns(task_finish(writer), received);
	assert_int_equal(unread_bytes(stranger[1]), 0);
}

static long read_two_buffers(int fd)
{
	char bytes[8];
	struct iovec buffers[] = { { bytes, 4 }, { bytes + 4, 4 } };

	return recvmsg(fd, &(struct msghdr){ .msg_iov = buffers, .msg_iovlen = 2 }, MSG_WAITALL);
}

static void read_goes_on_after_another_threads_hand_back(void)
{
	struct pair pair = busy_pair();

	deliver(pair, "ab");
	struct task *reader = task_block(read_two_buffers, pair.fd);

	by_fdopen(pair.fd);
	send_text(pair.peer, "cdefgh");
	assert_returns(task_finish(reader), 8);
}

static long send_nearly_a_ring(int fd)
{
	return send(fd, stream_make(NEARLY_A_RING), NEARLY_A_RING, 0);
}

static void expect_nearly_a_ring(int fd)
{
	stream_expect(fd, 0, NEARLY_A_RING);
}

/* The flush cannot all arrive before the child has read some of it. */
static void child_reads_more_than_the_receive_buffer_holds(void)
{
	struct pair pair = busy_pair();
	struct task *writer = task_start(send_nearly_a_ring, pair.peer);

	task_comes_to_rest(writer);
	child_finish(child_start(expect_nearly_a_ring, pair.fd));
	assert_returns(task_finish(writer), NEARLY_A_RING);
	assert_talks(pair.fd, pair.peer);
}

/* The read takes a lease. If the writer then filled the ring, it would have no room for a flush. */
static void hand_back_behind_full_buffers(void)
{
	struct pair pair = busy_pair();
	size_t sent = stream_fill(pair.peer, 0);

	stream_expect(pair.fd, 0, 1);
	for (long more; (more = send(pair.peer, stream_at(sent), STREAM_PERIOD, MSG_DONTWAIT)) > 0;)
		sent += (size_t)more;
	by_fdopen(pair.fd);
	stream_expect(pair.fd, 1, sent - 1);
	assert_talks(pair.fd, pair.peer);
}

static void hand_back_with_a_limit_on_unsent_bytes(void)
{
	struct pair pair = busy_pair();

	set_int_option(pair.peer, IPPROTO_TCP, TCP_NOTSENT_LOWAT, 4096);
	struct task *writer = task_start(send_nearly_a_ring, pair.peer);

	task_comes_to_rest(writer);
	by_fdopen(pair.fd);
	expect_nearly_a_ring(pair.fd);
	assert_returns(task_finish(writer), NEARLY_A_RING);
	assert_int_equal(int_option(pair.peer, IPPROTO_TCP, TCP_NOTSENT_LOWAT), 4096);
}

/* Its one byte ends at the same position in each takeover's ring. */
static void expect_an_edge(struct pair pair, int set)
{
	struct epoll_event event;

	assert_returns(epoll_wait(set, &event, 1, 0), 0);
	read_nothing(pair.peer);
	read_nothing(pair.fd);
	read_nothing(pair.peer);
	assert_returns(epoll_wait(set, &event, 1, 0), 0);
	send_text(pair.peer, "x");
	drain_loopback();
	assert_returns(epoll_wait(set, &event, 1, 0), 1);
	expect_text(pair.fd, "x");
}

static void edge_is_reported_in_each_takeover(void)
{
	stay_on_this_cpu();
	struct pair pair = pair_open();
	int set = watch_one(pair.fd, EPOLLIN | EPOLLET);

	set_int_option(pair.peer, IPPROTO_TCP, TCP_NODELAY, 1);
	for (int round = 0; round < 10; round++) {
		expect_an_edge(pair, set);
		/* A second set has the connection handed back for as long as it watches. */
		int second = watch_one(pair.peer, 0), third = watch_one(pair.peer, 0);

		must(watch(second, EPOLL_CTL_DEL, pair.peer, 0));
		must(watch(third, EPOLL_CTL_DEL, pair.peer, 0));
		read_nothing(pair.fd);
	}
	must(close(set));
	warm_up(pair);
}

static void assert_every_thread_is_filtered(void)
{
	DIR *threads = opendir("/proc/self/task");

	assert_non_null(threads);
	for (struct dirent *thread; (thread = readdir(threads));) {
		char path[sizeof(thread->d_name) + 32], status[8192] = "";

		(void)snprintf(path, sizeof(path), "/proc/self/task/%s/status", thread->d_name);
		int file = thread->d_name[0] == '.' ? -1 : open(path, O_RDONLY);

		/* A thread may end at any moment. */
		if (file >= 0 && read(file, status, sizeof(status) - 1) > 0)
			assert_true(strstr(status, "NoNewPrivs:\t1") &&
				    strstr(status, "Seccomp:\t2"));
	}
}

/* The program has one thread, as far as it knows, so it filters only that. */
static void no_thread_escapes_a_filter(void)
{
	struct pair pair = busy_pair();

	filter_by_prctl(ALL_BUT(SYS_bpf));
	assert_every_thread_is_filtered();
	warm_up(pair);
}

static void filter_forbids_new_threads(void)
{
	struct pair pair = busy_pair();

	deliver(pair, "abc");
	filter_by_prctl(ALL_BUT(SYS_clone, SYS_clone3));
	assert_every_thread_is_filtered();
	expect_text(pair.fd, "abc");
	placement.expect_rings = false;
	busy_pair();
}

/* The case that follows the exec starts no thread of its own. */
static void inherited_filter_forbids_new_threads(void)
{
	busy_pair();
	filter_by_prctl(ALL_BUT(SYS_clone, SYS_clone3));
	exec_case("local_hazards/hand_back_behind_full_buffers", false);
}

#define NUMBER(name) SYS_##name,
#define HARNESS_CALLS                                                                     \
	SYS_bind, SYS_brk, SYS_exit_group, SYS_geteuid, SYS_newfstatat, SYS_rt_sigreturn, \
		SYS_set_robust_list, SYS_socketpair, SYS_wait4

static void talk_in_a_child(int fd)
{
	expect_text(fd, "abc");
}

/* As systemd would install it. Any call that is missing from the shim's list kills the process. */
static void listed_calls_are_enough(void)
{
	filter_unseen(ONLY(SECCOMP_RET_KILL_PROCESS, SHIM_CALLS(NUMBER) KEEPER_CALLS(NUMBER)
							     SERVED_CALLS(NUMBER) HARNESS_CALLS));
	struct pair forked = busy_pair();

	deliver(forked, "abc");
	child_finish(child_start(talk_in_a_child, forked.fd));
	struct pair passed = busy_pair();

	deliver(passed, "abc");
	by_passing(passed.fd);
	expect_raw_text(passed.fd, "abc");
	peer_finishes(busy_pair());
}

static const struct suite_case cases[] = {
	CASE(jump_out_of_a_write_keeps_the_order),
	CASE(jump_out_of_a_read_hides_no_later_bytes),
	CASE(handler_forks_during_a_read),
	CASE(child_without_privilege_keeps_no_record_of_others),
	CASE(write_does_not_follow_a_reused_number),
	CASE(read_goes_on_after_another_threads_hand_back),
	CASE(child_reads_more_than_the_receive_buffer_holds),
	CASE(hand_back_behind_full_buffers),
	CASE(hand_back_with_a_limit_on_unsent_bytes),
	CASE(edge_is_reported_in_each_takeover),
	CASE(no_thread_escapes_a_filter),
	CASE(filter_forbids_new_threads),
	CASE(inherited_filter_forbids_new_threads),
	CASE(listed_calls_are_enough),
};

GROUP(local_hazards, cases);
