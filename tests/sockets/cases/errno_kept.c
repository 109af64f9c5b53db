/* A call that succeeds leaves errno alone. */
#include "../suite.h"

/* An errno that no socket call gives. */
enum {
	MARK = ENOTDIR
};

static int check_kept(struct site site, const char *call, long result)
{
	check_succeeds(site, call, result);
	if (errno != MARK)
		fail_at(site, "%s succeeded, but set errno to %d", call, errno);
	return (int)result;
}

#define keeps_errno(call) check_kept(HERE, #call, (errno = MARK, (call)))

static task_call *marked_call;

static long call_marked(int fd)
{
	return keeps_errno(marked_call(fd));
}

static struct task *block_marked(task_call *call, int fd)
{
	marked_call = call;
	return task_block(call_marked, fd);
}

static void by_a_client(void)
{
	int fd = keeps_errno(socket(AF_INET, SOCK_STREAM, 0));
	struct sockaddr_in address = peer_listener().address;

	keeps_errno(connect_to(fd, address));
	assert_carried(fd);
	keeps_errno(shutdown(fd, SHUT_WR));
	keeps_errno(close(fd));
}

static void by_a_server(void)
{
	int fd = tested_socket(0);

	keeps_errno(bind_to(fd, local_endpoint(0)));
	keeps_errno(listen(fd, BACKLOG));
	peer_connect(own_name(fd));
	assert_carried(keeps_errno(call_accept(fd)));
	kernel_connect(own_name(fd));
	keeps_errno(call_accept(fd));
	keeps_errno(close(fd));
}

static void by_data_calls(void)
{
	struct pair pair = pair_holding("abc");
	char byte = 0;
	struct iovec vector = { &byte, 1 };
	struct msghdr message = { .msg_iov = &vector, .msg_iovlen = 1 };

	keeps_errno(read(pair.fd, &byte, 1));
	keeps_errno(readv(pair.fd, &vector, 1));
	keeps_errno(recvmsg(pair.fd, &message, 0));
	must(shutdown(pair.peer, SHUT_WR));
	assert_returns(keeps_errno(call_recv(pair.fd)), 0);
	keeps_errno(write(pair.fd, &byte, 1));
	keeps_errno(writev(pair.fd, &vector, 1));
	keeps_errno(sendmsg(pair.fd, &message, 0));
}

static void by_a_partial_send(void)
{
	char *bytes = stream_make(BEYOND_BUFFERS);
	int fd = pair_open().fd;

	keeps_errno(send(fd, bytes, BEYOND_BUFFERS, MSG_DONTWAIT));
}

static void by_queries_and_settings(void)
{
	int fd = pair_open().fd;
	struct sockaddr_storage name;
	socklen_t length = sizeof(name);
	int value = 1;

	keeps_errno(getsockname(fd, (struct sockaddr *)&name, &length));
	keeps_errno(getpeername(fd, (struct sockaddr *)&name, &length));
	keeps_errno(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &value, sizeof(value)));
	length = sizeof(value);
	keeps_errno(getsockopt(fd, SOL_SOCKET, SO_ERROR, &value, &length));
	keeps_errno(ioctl(fd, FIONREAD, &value));
	keeps_errno(fcntl(fd, F_SETFL, O_NONBLOCK));
	keeps_errno(dup(fd));
}

static void by_waits_that_expire(void)
{
	int fd = pair_open().fd;
	int set = keeps_errno(epoll_create1(0));
	struct epoll_event event;

	keeps_errno(watch(set, EPOLL_CTL_ADD, fd, EPOLLIN));
	keeps_errno(epoll_wait(set, &event, 1, 5));
	keeps_errno(watch(set, EPOLL_CTL_DEL, fd, 0));
	keeps_errno(poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, 5));
}

static void by_calls_that_slept(void)
{
	struct pair pair = pair_open();
	struct task *tasks[] = {
		block_marked(call_recv, pair.fd),
		block_marked(call_poll_in, pair.fd),
		block_marked(call_select_in, pair.fd),
		block_marked(call_epoll_wait, watch_one(pair.fd, EPOLLIN)),
	};

	must(close(pair.peer));
	for (size_t i = 0; i < COUNT(tasks); i++)
		must(task_finish(tasks[i]));
}

static void by_a_restarted_call(void)
{
	struct pair pair = pair_open();
	struct task *reader = block_marked(call_recv, pair.fd);

	count_signal(SIGUSR1, SA_RESTART);
	task_signal(reader, SIGUSR1);
	send_text(pair.peer, "x");
	assert_returns(task_finish(reader), 1);
}

static const struct suite_case cases[] = {
	CASE(by_a_client),
	CASE(by_a_server),
	CASE(by_data_calls),
	CASE(by_a_partial_send),
	CASE(by_queries_and_settings),
	CASE(by_waits_that_expire),
	CASE(by_calls_that_slept),
	CASE(by_a_restarted_call),
};

GROUP(errno_kept, cases);
