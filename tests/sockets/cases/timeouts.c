/* SO_RCVTIMEO, SO_SNDTIMEO and the ways to make a socket non-blocking. */
#include "../suite.h"

#define assert_expires(call, error)        \
	do {                               \
		int64_t start = now_ms();  \
		assert_fails(call, error); \
		assert_timed_out(start);   \
	} while (0)

enum {
	HOUR_MS = 3600 * 1000
};

static void recv_expires(void)
{
	struct pair pair = pair_open();
	char byte;

	set_timeout(pair.fd, SO_RCVTIMEO, TIMEOUT_MS);
	assert_expires(call_recv(pair.fd), EAGAIN);
	assert_expires(read(pair.fd, &byte, 1), EAGAIN);
	assert_talks(pair.fd, pair.peer);
	assert_carried(pair.fd);
}

static void data_beats_the_timeout(void)
{
	struct pair pair = pair_open();

	set_timeout(pair.fd, SO_RCVTIMEO, HOUR_MS);
	struct task *reader = task_block(call_recv, pair.fd);

	send_text(pair.peer, "x");
	assert_returns(task_finish(reader), 1);
}

static void waitall_expires_with_a_part(void)
{
	int fd = pair_holding("abc").fd;
	int64_t start = now_ms();
	char bytes[8];

	set_timeout(fd, SO_RCVTIMEO, TIMEOUT_MS);
	assert_returns(recv(fd, bytes, sizeof(bytes), MSG_WAITALL), 3);
	assert_timed_out(start);
}

static void zero_means_for_ever(void)
{
	int fd = pair_open().fd;

	set_timeout(fd, SO_RCVTIMEO, 1);
	set_timeout(fd, SO_RCVTIMEO, 0);
	assert_still_blocked(task_block(call_recv, fd));
}

static void send_timeout_does_not_bound_recv(void)
{
	int fd = pair_open().fd;

	set_timeout(fd, SO_SNDTIMEO, 1);
	assert_still_blocked(task_block(call_recv, fd));
}

static void nonblocking_overrides_the_timeout(void)
{
	int fd = pair_open().fd;

	set_timeout(fd, SO_RCVTIMEO, HOUR_MS);
	set_nonblocking(fd, true);
	assert_fails(call_recv(fd), EAGAIN);
}

static void send_expires(void)
{
	int fd = pair_open().fd;

	stream_fill(fd, 0);
	set_timeout(fd, SO_SNDTIMEO, TIMEOUT_MS);
	assert_expires(call_send_on(fd), EAGAIN);
}

static void large_send_expires_with_a_part(void)
{
	char *bytes = stream_make(BEYOND_BUFFERS);
	struct pair pair = pair_open();
	int64_t start = now_ms();

	set_timeout(pair.fd, SO_SNDTIMEO, TIMEOUT_MS);
	int taken = must(write(pair.fd, bytes, BEYOND_BUFFERS));

	assert_timed_out(start);
	assert_in_range(taken, 1, BEYOND_BUFFERS - 1);
	must(close(pair.fd));
	assert_returns(stream_drain(pair.peer), taken);
}

static void accept_expires(void)
{
	int fd = tested_listener(BACKLOG).fd;

	set_timeout(fd, SO_RCVTIMEO, TIMEOUT_MS);
	assert_expires(call_accept(fd), EAGAIN);
}

static void connect_expires_and_stays_pending(void)
{
	struct listener full = peer_full_listener();
	int fd = tested_socket(0);

	set_timeout(fd, SO_SNDTIMEO, TIMEOUT_MS);
	assert_expires(connect_to(fd, full.address), EINPROGRESS);
	assert_expires(connect_to(fd, full.address), EALREADY);
}

static void timeout_is_inherited_from_the_listener(void)
{
	struct listener listener = tested_bound();

	set_timeout(listener.fd, SO_RCVTIMEO, TIMEOUT_MS);
	must(listen(listener.fd, BACKLOG));
	peer_queue_on(listener);
	int fd = tested_accept(listener.fd);

	assert_expires(call_recv(fd), EAGAIN);
}

static void timeout_set_before_connect_applies(void)
{
	int fd = tested_socket(0);

	set_timeout(fd, SO_RCVTIMEO, TIMEOUT_MS);
	must(connect_to(fd, peer_listener().address));
	assert_carried(fd);
	assert_expires(call_recv(fd), EAGAIN);
}

static void bad_timeout_leaves_the_old_one(void)
{
	struct timeval value = { .tv_usec = 1000000 };
	socklen_t length = sizeof(value);
	int fd = pair_open().fd;

	set_timeout(fd, SO_RCVTIMEO, 2000);
	assert_fails(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &value, length), EDOM);
	assert_fails(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &value, 4), EINVAL);
	assert_returns(getsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &value, &length), 0);
	assert_int_equal(value.tv_sec, 2);
	assert_int_equal(value.tv_usec, 0);
}

static void o_nonblock_switches_both_ways(void)
{
	int fd = pair_open().fd;

	set_nonblocking(fd, true);
	assert_returns(fcntl(fd, F_GETFL), O_RDWR | O_NONBLOCK);
	assert_fails(call_recv(fd), EAGAIN);
	set_nonblocking(fd, false);
	assert_returns(fcntl(fd, F_GETFL), O_RDWR);
	assert_still_blocked(task_block(call_recv, fd));
}

static void fionbio_switches_both_ways(void)
{
	int fd = pair_open().fd;

	assert_returns(ioctl(fd, FIONBIO, &(int){ 7 }), 0);
	assert_returns(fcntl(fd, F_GETFL), O_RDWR | O_NONBLOCK);
	assert_fails(call_recv(fd), EAGAIN);
	assert_returns(ioctl(fd, FIONBIO, &(int){ 0 }), 0);
	assert_returns(fcntl(fd, F_GETFL), O_RDWR);
	assert_still_blocked(task_block(call_recv, fd));
}

static void fionbio_before_listen_applies(void)
{
	int fd = tested_bound().fd;

	must(ioctl(fd, FIONBIO, &(int){ 1 }));
	must(listen(fd, BACKLOG));
	assert_fails(call_accept(fd), EAGAIN);
}

static const struct suite_case cases[] = {
	CASE(recv_expires),
	CASE(data_beats_the_timeout),
	CASE(waitall_expires_with_a_part),
	CASE(zero_means_for_ever),
	CASE(send_timeout_does_not_bound_recv),
	CASE(nonblocking_overrides_the_timeout),
	CASE(send_expires),
	CASE(large_send_expires_with_a_part),
	CASE(accept_expires),
	CASE(connect_expires_and_stays_pending),
	CASE(timeout_is_inherited_from_the_listener),
	CASE(timeout_set_before_connect_applies),
	CASE(bad_timeout_leaves_the_old_one),
	CASE(o_nonblock_switches_both_ways),
	CASE(fionbio_switches_both_ways),
	CASE(fionbio_before_listen_applies),
};

GROUP(timeouts, cases);
