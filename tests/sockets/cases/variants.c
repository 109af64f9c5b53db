/* The same calls under other names: preadv2(), the fortified forms, and syscall(). */
#include "../suite.h"

#include <sys/select.h>
#include <sys/syscall.h>
#include <sys/wait.h>

ssize_t __read_chk(int fd, void *buffer, size_t length, size_t room);
ssize_t __recv_chk(int fd, void *buffer, size_t length, size_t room, int flags);
ssize_t __recvfrom_chk(int fd, void *buffer, size_t length, size_t room, int flags,
		       struct sockaddr *address, socklen_t *address_length);
int __poll_chk(struct pollfd *fds, nfds_t count, int timeout, size_t room);
int __ppoll_chk(struct pollfd *fds, nfds_t count, const struct timespec *timeout,
		const sigset_t *mask, size_t room);

#define ONE_BYTE(at) (&(struct iovec){ (at), 1 })
#define MESSAGE(at) ((struct msghdr){ .msg_iov = ONE_BYTE(at), .msg_iovlen = 1 })

static void v2_calls_at_no_offset(void)
{
	struct pair pair = pair_holding("ab");
	char got[3] = "";

	assert_returns(preadv2(pair.fd, ONE_BYTE(got), 1, -1, 0), 1);
	assert_returns(preadv64v2(pair.fd, ONE_BYTE(got + 1), 1, -1, 0), 1);
	assert_returns(pwritev2(pair.fd, ONE_BYTE(got), 1, -1, 0), 1);
	assert_returns(pwritev64v2(pair.fd, ONE_BYTE(got + 1), 1, -1, 0), 1);
	expect_text(pair.peer, "ab");
	assert_undisturbed(pair);
}

static void v2_calls_reject_an_offset(void)
{
	struct pair pair = pair_holding("a");
	char byte = 0;

	assert_fails(preadv2(pair.fd, ONE_BYTE(&byte), 1, 0, 0), ESPIPE);
	assert_fails(pwritev2(pair.fd, ONE_BYTE(&byte), 1, 0, 0), ESPIPE);
	assert_fails(preadv2(pair.fd, ONE_BYTE(&byte), 1, -2, 0), EINVAL);
	expect_text(pair.fd, "a");
}

static bool kernel_takes_nowait(void)
{
	int probe = must(socket(AF_UNIX, SOCK_STREAM, 0));
	char byte;

	return preadv2(probe, ONE_BYTE(&byte), 1, -1, RWF_NOWAIT) < 0 && errno != EOPNOTSUPP;
}

static void v2_nowait_does_not_wait(void)
{
	struct pair pair = pair_open();
	struct iovec large = { stream_make(BEYOND_BUFFERS), BEYOND_BUFFERS };

	if (kernel_takes_nowait()) {
		assert_fails(preadv2(pair.fd, &large, 1, -1, RWF_NOWAIT), EAGAIN);
		assert_in_range(must(pwritev2(pair.fd, &large, 1, -1, RWF_NOWAIT)), 1,
				BEYOND_BUFFERS - 1);
	} else {
		assert_fails(preadv2(pair.fd, &large, 1, -1, RWF_NOWAIT), EOPNOTSUPP);
		assert_fails(pwritev2(pair.fd, &large, 1, -1, RWF_NOWAIT), EOPNOTSUPP);
	}
	assert_carried(pair.fd);
}

static void fortified_calls(void)
{
	struct pair pair = pair_holding("abc");
	struct pollfd entry = { pair.fd, POLLIN, 0 };
	char got[4] = "";

	assert_returns(__poll_chk(&entry, 1, -1, sizeof(entry)), 1);
	assert_int_equal(entry.revents, POLLIN);
	assert_returns(__ppoll_chk(&entry, 1, NULL, NULL, sizeof(entry)), 1);
	assert_int_equal(entry.revents, POLLIN);
	assert_returns(__read_chk(pair.fd, got, 1, 1), 1);
	assert_returns(__recv_chk(pair.fd, got + 1, 1, 1, 0), 1);
	assert_returns(__recvfrom_chk(pair.fd, got + 2, 1, 1, 0, NULL, NULL), 1);
	assert_string_equal(got, "abc");
	assert_undisturbed(pair);
}

static int overflow;

static void overflow_a_buffer(int fd)
{
	struct pollfd entries[2] = { { fd, POLLIN, 0 }, { fd, POLLIN, 0 } };
	char bytes[2];

	must(close(STDERR_FILENO));
	if (overflow == 0)
		__read_chk(fd, bytes, 2, 1);
	if (overflow == 1)
		__recv_chk(fd, bytes, 2, 1, 0);
	if (overflow == 2)
		__recvfrom_chk(fd, bytes, 2, 1, 0, NULL, NULL);
	if (overflow == 3)
		__poll_chk(entries, 2, 0, sizeof(entries[0]));
	if (overflow == 4)
		__ppoll_chk(entries, 2, NULL, NULL, sizeof(entries[0]));
}

static void fortified_calls_still_abort(void)
{
	struct pair pair = pair_holding("0123456789");
	int status;

	for (overflow = 0; overflow < 5; overflow++) {
		must(waitpid(child_start(overflow_a_buffer, pair.fd), &status, 0));
		assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
	}
	expect_text(pair.fd, "0123456789");
}

static void syscall_listens_and_accepts(void)
{
	int fd = must(syscall(SYS_socket, AF_INET, SOCK_STREAM, 0));
	struct sockaddr_in address = local_endpoint(0);
	struct sockaddr_in name;
	socklen_t length = sizeof(address);

	must(syscall(SYS_bind, fd, &address, length));
	must(syscall(SYS_listen, fd, BACKLOG));
	must(syscall(SYS_getsockname, fd, &address, &length));
	struct pair first = { .peer = peer_connect(address) };

	first.fd = must(syscall(SYS_accept, fd, &name, &length));
	assert_same_endpoint(name, own_name(first.peer));
	assert_undisturbed(first);
	struct pair second = { .peer = peer_connect(address) };

	second.fd = must(syscall(SYS_accept4, fd, NULL, NULL, SOCK_NONBLOCK));
	assert_fails(call_recv(second.fd), EAGAIN);
	assert_undisturbed(second);
}

static void syscall_connects_and_ends(void)
{
	struct listener remote = peer_listener();
	int fd = must(syscall(SYS_socket, AF_INET, SOCK_STREAM, 0));
	struct sockaddr_in name;
	socklen_t length = sizeof(name);

	must(syscall(SYS_connect, fd, &remote.address, length));
	int peer = peer_accept(remote.fd);

	assert_carried(fd);
	must(syscall(SYS_getpeername, fd, &name, &length));
	assert_same_endpoint(name, remote.address);
	must(syscall(SYS_shutdown, fd, SHUT_WR));
	expect_end(peer);
}

static void syscall_receives(void)
{
	int fd = pair_holding("abcdef").fd;
	char got[7] = "";

	assert_returns(syscall(SYS_read, fd, got, 1), 1);
	assert_returns(syscall(SYS_readv, fd, ONE_BYTE(got + 1), 1), 1);
	assert_returns(syscall(SYS_recvfrom, fd, got + 2, 1, 0, NULL, NULL), 1);
	assert_returns(syscall(SYS_recvmsg, fd, &MESSAGE(got + 3), 0), 1);
	assert_returns(
		syscall(SYS_recvmmsg, fd, &(struct mmsghdr){ MESSAGE(got + 4), 0 }, 1, 0, NULL), 1);
	assert_returns(syscall(SYS_preadv2, fd, ONE_BYTE(got + 5), 1, -1L, -1L, 0), 1);
	assert_string_equal(got, "abcdef");
	assert_fails(syscall(SYS_recvfrom, fd, got, 1, MSG_DONTWAIT, NULL, NULL), EAGAIN);
	assert_carried(fd);
}

static void syscall_sends(void)
{
	struct pair pair = pair_open();
	int fd = pair.fd;

	assert_returns(syscall(SYS_write, fd, "a", 1), 1);
	assert_returns(syscall(SYS_writev, fd, ONE_BYTE("b"), 1), 1);
	assert_returns(syscall(SYS_sendto, fd, "c", 1, 0, NULL, 0), 1);
	assert_returns(syscall(SYS_sendmsg, fd, &MESSAGE("d"), 0), 1);
	assert_returns(syscall(SYS_sendmmsg, fd, &(struct mmsghdr){ MESSAGE("e"), 0 }, 1, 0), 1);
	assert_returns(syscall(SYS_pwritev2, fd, ONE_BYTE("f"), 1, -1L, -1L, 0), 1);
	assert_returns(syscall(SYS_splice, ready_pipe(), NULL, fd, NULL, 1, 0), 1);
	assert_returns(syscall(SYS_sendfile, fd, stream_file(10), NULL, 10), 10);
	expect_text(pair.peer, "abcdefx");
	stream_expect(pair.peer, 0, 10);
	assert_carried(fd);
}

static void syscall_controls_copies_and_closes(void)
{
	struct pair pair = pair_holding("abc");
	int copy = must(syscall(SYS_dup, pair.fd));
	int value = 4;
	socklen_t length = sizeof(value);

	must(syscall(SYS_setsockopt, copy, SOL_SOCKET, SO_RCVLOWAT, &value, length));
	assert_quiet(pair.fd, POLLIN);
	must(syscall(SYS_ioctl, copy, FIONREAD, &value));
	assert_int_equal(value, 3);
	must(syscall(SYS_getsockopt, copy, SOL_SOCKET, SO_RCVLOWAT, &value, &length));
	assert_int_equal(value, 4);
	must(syscall(SYS_fcntl, copy, F_SETFL, O_NONBLOCK));
	assert_returns(syscall(SYS_dup3, copy, 100, 0), 100);
	must(syscall(SYS_close, copy));
	must(syscall(SYS_close, pair.fd));
	assert_returns(call_recv(100), 3);
	assert_fails(call_recv(100), EAGAIN);
	must(syscall(SYS_close, 100));
	expect_end(pair.peer);
}

static void syscall_waits(void)
{
	struct pair pair = pair_open();
	struct pollfd entry = { pair.fd, POLLIN, 0 };
	struct epoll_event event = { .events = EPOLLIN };
	struct timespec timeout = { 0, QUIET_MS * 1000000 };
	int set = must(syscall(SYS_epoll_create1, 0));
	fd_set readable;

	must(syscall(SYS_epoll_ctl, set, EPOLL_CTL_ADD, pair.fd, &event));
	assert_returns(syscall(SYS_epoll_pwait, set, &event, 1, 0, NULL, 0), 0);
	assert_returns(syscall(SYS_ppoll, &entry, 1, &timeout, NULL, 0), 0);
	assert_int_equal(timeout.tv_nsec, 0);
	FD_ZERO(&readable);
	FD_SET(pair.fd, &readable);
	assert_returns(syscall(SYS_pselect6, pair.fd + 1, &readable, NULL, NULL, &timeout, NULL),
		       0);

	send_text(pair.peer, "x");
	assert_returns(syscall(SYS_ppoll, &entry, 1, NULL, NULL, 0), 1);
	assert_int_equal(entry.revents, POLLIN);
	assert_returns(syscall(SYS_epoll_pwait2, set, &event, 1, NULL, NULL, 0), 1);
	assert_int_equal(event.events, EPOLLIN);
	FD_SET(pair.fd, &readable);
	assert_returns(syscall(SYS_pselect6, pair.fd + 1, &readable, NULL, NULL, NULL, NULL), 1);
}

static void syscall_passes_other_calls_through(void)
{
	assert_returns(syscall(SYS_getpid), getpid());
	assert_fails(syscall(SYS_read, closed_descriptor(), NULL, 0), EBADF);
	assert_fails(syscall(-1), ENOSYS);
}

static const struct suite_case cases[] = {
	CASE(v2_calls_at_no_offset),
	CASE(v2_calls_reject_an_offset),
	CASE(v2_nowait_does_not_wait),
	CASE(fortified_calls),
	CASE(fortified_calls_still_abort),
	CASE(syscall_listens_and_accepts),
	CASE(syscall_connects_and_ends),
	CASE(syscall_receives),
	CASE(syscall_sends),
	CASE(syscall_controls_copies_and_closes),
	CASE(syscall_waits),
	CASE(syscall_passes_other_calls_through),
};

GROUP(variants, cases);
