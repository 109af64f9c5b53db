/* The dup family, and what becomes of a descriptor's number. */
#include "../suite.h"

#include <linux/sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

static void assert_copy_outlives_original(struct pair pair, int copy)
{
	assert_talks(copy, pair.peer);
	assert_returns(close(pair.fd), 0);
	assert_talks(copy, pair.peer);
	assert_carried(copy);
	assert_returns(close(copy), 0);
	expect_end(pair.peer);
}

static void dup_takes_the_lowest_number(void)
{
	struct pair pair = pair_open();
	int lowest = closed_descriptor();

	assert_returns(dup(pair.fd), lowest);
	assert_copy_outlives_original(pair, lowest);
}

static void dup2_clears_cloexec(void)
{
	struct pair pair = pair_open();

	must(fcntl(pair.fd, F_SETFD, FD_CLOEXEC));
	assert_returns(dup2(pair.fd, 100), 100);
	assert_returns(fcntl(100, F_GETFD), 0);
	assert_copy_outlives_original(pair, 100);
}

static void dup3_sets_cloexec(void)
{
	struct pair pair = pair_open();

	assert_returns(dup3(pair.fd, 100, O_CLOEXEC), 100);
	assert_returns(fcntl(100, F_GETFD), FD_CLOEXEC);
	assert_returns(fcntl(pair.fd, F_GETFD), 0);
	assert_copy_outlives_original(pair, 100);
}

static void f_dupfd(void)
{
	struct pair pair = pair_open();

	assert_returns(fcntl(pair.fd, F_DUPFD, 100), 100);
	assert_copy_outlives_original(pair, 100);
}

static void f_dupfd_cloexec_through_fcntl64(void)
{
	struct pair pair = pair_open();

	assert_returns(fcntl64(pair.fd, F_DUPFD_CLOEXEC, 100), 100);
	assert_returns(fcntl(100, F_GETFD), FD_CLOEXEC);
	assert_copy_outlives_original(pair, 100);
}

static void highest_number_works(void)
{
	struct pair pair = pair_open();
	struct rlimit limit;

	must(getrlimit(RLIMIT_NOFILE, &limit));
	int highest = limit.rlim_cur < 65536 ? (int)limit.rlim_cur - 1 : 65535;

	assert_returns(dup2(pair.fd, highest), highest);
	assert_copy_outlives_original(pair, highest);
}

static void copies_share_the_stream(void)
{
	struct pair pair = pair_holding("abcd");
	int copy = must(dup(pair.fd));

	expect_text(copy, "ab");
	expect_text(pair.fd, "cd");
	send_text(copy, "12");
	send_text(pair.fd, "34");
	expect_text(pair.peer, "1234");
}

static void copies_share_o_nonblock(void)
{
	int fd = pair_open().fd;

	set_nonblocking(must(dup(fd)), true);
	assert_fails(call_recv(fd), EAGAIN);
}

static void copies_share_shutdown(void)
{
	struct pair pair = pair_open();

	must(shutdown(must(dup(pair.fd)), SHUT_WR));
	assert_fails(send(pair.fd, "x", 1, MSG_NOSIGNAL), EPIPE);
	expect_end(pair.peer);
}

static void copies_share_one_error(void)
{
	struct pair pair = pair_open();
	int copy = must(dup(pair.fd));

	peer_resets(pair);
	assert_returns(take_error(copy), ECONNRESET);
	assert_returns(take_error(pair.fd), 0);
}

static void closing_a_copy_with_unread_data_is_silent(void)
{
	struct pair pair = pair_holding("unread");

	assert_returns(close(must(dup(pair.fd))), 0);
	assert_quiet(pair.peer, POLLIN);
	expect_text(pair.fd, "unread");
}

static void copy_made_before_connect(void)
{
	struct listener listener = peer_listener();
	int fd = tested_socket(0);
	int copy = must(dup(fd));

	must(connect_to(fd, listener.address));
	assert_copy_outlives_original((struct pair){ fd, peer_accept(listener.fd) }, copy);
}

static void copy_made_before_listen(void)
{
	struct listener listener = tested_bound();
	int copy = must(dup(listener.fd));

	must(listen(listener.fd, BACKLOG));
	int peer = peer_connect(listener.address);

	assert_talks(tested_accept(copy), peer);
}

static void copy_keeps_a_listener_open(void)
{
	struct listener listener = tested_listener(BACKLOG);
	int copy = must(dup(listener.fd));

	must(close(listener.fd));
	int peer = peer_connect(listener.address);

	assert_talks(tested_accept(copy), peer);
	must(close(copy));
	assert_refuses(listener.address);
}

static void dup2_onto_itself_changes_nothing(void)
{
	struct pair pair = pair_open();

	assert_returns(dup2(pair.fd, pair.fd), pair.fd);
	assert_fails(dup3(pair.fd, pair.fd, 0), EINVAL);
	assert_talks(pair.fd, pair.peer);
}

static void dup2_onto_a_copy_keeps_the_connection(void)
{
	struct pair pair = pair_open();
	int copy = must(dup(pair.fd));

	assert_returns(dup2(pair.fd, copy), copy);
	assert_copy_outlives_original(pair, copy);
}

static void dup2_of_a_pipe_closes_the_connection(void)
{
	struct pair pair = pair_open();
	char byte;

	assert_returns(dup2(ready_pipe(), pair.fd), pair.fd);
	expect_end(pair.peer);
	assert_fails(call_recv(pair.fd), ENOTSOCK);
	assert_returns(read(pair.fd, &byte, 1), 1);
}

static void dup2_replaces_one_connection_by_another(void)
{
	struct pair kept = pair_open();
	struct pair lost = pair_open();

	assert_returns(dup2(kept.fd, lost.fd), lost.fd);
	expect_end(lost.peer);
	assert_copy_outlives_original(kept, lost.fd);
}

static void failed_dup_leaves_the_target(void)
{
	struct pair pair = pair_open();

	assert_fails(dup2(closed_descriptor(), pair.fd), EBADF);
	assert_fails(dup3(idle_pipe(), pair.fd, O_NONBLOCK), EINVAL);
	assert_fails(dup2(pair.fd, -1), EBADF);
	assert_talks(pair.fd, pair.peer);
}

static void closed_number_gives_ebadf(void)
{
	int fd = pair_open().fd;

	assert_returns(close(fd), 0);
	assert_fails(call_recv(fd), EBADF);
	assert_fails(write(fd, "x", 1), EBADF);
	assert_fails(shutdown(fd, SHUT_WR), EBADF);
	assert_fails(fcntl(fd, F_GETFL), EBADF);
	assert_fails(close(fd), EBADF);
}

static void reused_number_forgets_the_connection(void)
{
	struct pair old = pair_holding("stale");
	struct pair new = pair_open();

	set_nonblocking(old.fd, true);
	must(close(old.fd));
	assert_returns(fcntl(new.fd, F_DUPFD, old.fd), old.fd);
	assert_mask(old.fd, WRITABLE);
	assert_still_blocked(task_block(call_recv, old.fd));
}

static void close_range_closes_only_its_range(void)
{
	struct pair lost = pair_open();
	struct pair kept = pair_open();

	assert_returns(close_range(lost.fd, lost.fd, 0), 0);
	assert_returns(close_range(kept.fd, kept.fd, CLOSE_RANGE_CLOEXEC), 0);
	expect_end(lost.peer);
	assert_returns(fcntl(kept.fd, F_GETFD), FD_CLOEXEC);
	assert_talks(kept.fd, kept.peer);
}

static void other_sockets_are_untouched(void)
{
	struct pair pair = pair_open();
	int datagrams = must(socket(AF_INET, SOCK_DGRAM, 0));
	int local[2];

	must(socketpair(AF_UNIX, SOCK_STREAM, 0, local));
	assert_talks(local[0], local[1]);
	must(bind_to(datagrams, local_endpoint(0)));
	must(connect_to(datagrams, own_name(datagrams)));
	assert_talks(datagrams, datagrams);
	assert_talks(pair.fd, pair.peer);
}

static void bad_pointers_that_are_for_the_kernel_give_efault(void)
{
	void *bad = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct pair pair = pair_open();
	struct epoll_event event;

	assert_fails(setrlimit(RLIMIT_NOFILE, bad), EFAULT);
	assert_fails(prlimit(0, RLIMIT_NOFILE, bad, NULL), EFAULT);
	assert_fails(syscall(SYS_prlimit64, 0, RLIMIT_NOFILE, bad, NULL), EFAULT);
	assert_fails(syscall(SYS_pselect6, 0, NULL, NULL, NULL, NULL, bad), EFAULT);
	assert_fails(epoll_pwait2(must(epoll_create1(0)), &event, 1, bad, NULL), EFAULT);
	assert_fails(ioctl(pair.fd, FIONBIO, bad), EFAULT);
	assert_fails(ioctl(pair.fd, FIOASYNC, bad), EFAULT);
	/* A container's seccomp filter may answer ENOSYS. */
	assert_returns(syscall(SYS_clone3, bad, CLONE_ARGS_SIZE_VER0), -1);
	assert_true(errno == EFAULT || errno == ENOSYS);
	assert_undisturbed(pair);
}

static const struct suite_case cases[] = {
	CASE(bad_pointers_that_are_for_the_kernel_give_efault),
	CASE(dup_takes_the_lowest_number),
	CASE(dup2_clears_cloexec),
	CASE(dup3_sets_cloexec),
	CASE(f_dupfd),
	CASE(f_dupfd_cloexec_through_fcntl64),
	CASE(highest_number_works),
	CASE(copies_share_the_stream),
	CASE(copies_share_o_nonblock),
	CASE(copies_share_shutdown),
	CASE(copies_share_one_error),
	CASE(closing_a_copy_with_unread_data_is_silent),
	CASE(copy_made_before_connect),
	CASE(copy_made_before_listen),
	CASE(copy_keeps_a_listener_open),
	CASE(dup2_onto_itself_changes_nothing),
	CASE(dup2_onto_a_copy_keeps_the_connection),
	CASE(dup2_of_a_pipe_closes_the_connection),
	CASE(dup2_replaces_one_connection_by_another),
	CASE(failed_dup_leaves_the_target),
	CASE(closed_number_gives_ebadf),
	CASE(reused_number_forgets_the_connection),
	CASE(close_range_closes_only_its_range),
	CASE(other_sockets_are_untouched),
};

GROUP(descriptors, cases);
