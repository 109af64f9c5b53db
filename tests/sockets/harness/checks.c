#include "../suite.h"

#include <linux/sockios.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

/* Socket timeouts are kept in kernel ticks, and may end one tick early. */
enum {
	LONGEST_TICK_MS = 10
};

static atomic_int deliveries;

void fail_at(struct site site, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vprint_error(format, arguments);
	va_end(arguments);
	print_error("\n");
	_fail(site.file, site.line);
	abort();
}

static const char *error_name(int error)
{
	const char *name = strerrorname_np(error);

	return name ? name : "unknown";
}

int check_succeeds(struct site site, const char *call, long result)
{
	if (result < 0)
		fail_at(site, "%s failed with %s", call, error_name(errno));
	return (int)result;
}

void check_returns(struct site site, const char *call, long result, long expected)
{
	if (result == expected)
		return;
	if (result == -1)
		fail_at(site, "%s failed with %s, expected %ld", call, error_name(errno), expected);
	fail_at(site, "%s gave %ld, expected %ld", call, result, expected);
}

void check_fails(struct site site, const char *call, long result, int expected)
{
	if (result != -1)
		fail_at(site, "%s gave %ld, expected %s", call, result, error_name(expected));
	if (errno != expected)
		fail_at(site, "%s failed with %s, expected %s", call, error_name(errno),
			error_name(expected));
}

int slowness(void)
{
	long factor = strtol(getenv("LAB_SLOWNESS") ?: "1", NULL, 10);

	return factor > 1 && factor <= 1000 ? (int)factor : 1;
}

int64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void pause_or_give_up(struct site site, const char *condition, int64_t start)
{
	if (now_ms() - start > WAIT_LIMIT_MS)
		fail_at(site, "gave up waiting for %s", condition);
	usleep(500);
}

void check_timed_out(struct site site, int64_t start)
{
	long elapsed = now_ms() - start;

	if (elapsed < TIMEOUT_MS - LONGEST_TICK_MS)
		fail_at(site, "a timeout of %d ms ended after %ld ms", TIMEOUT_MS, elapsed);
}

int poll_mask(int fd)
{
	struct pollfd entry = {
		.fd = fd,
		.events = AT_END | WRITABLE | POLLPRI | POLLRDBAND | POLLWRBAND,
	};
	int ready = must(poll(&entry, 1, 0));

	assert_int_equal(ready, entry.revents != 0);
	return entry.revents;
}

void check_mask(struct site site, int fd, int expected)
{
	int mask = poll_mask(fd);

	if (mask != expected)
		fail_at(site, "the poll mask is %#x, expected %#x", mask, expected);
}

void wait_for_events(struct site site, int fd, int events)
{
	struct pollfd entry = { .fd = fd, .events = (short)events };
	int64_t start = now_ms();

	/* Blocks in poll(), so that a lost wake-up fails the case. */
	for (;;) {
		check_succeeds(site, "poll", poll(&entry, 1, WAIT_LIMIT_MS));
		if (now_ms() - start >= WAIT_LIMIT_MS)
			fail_at(site, "gave up waiting for poll events %#x; the mask is %#x",
				events, poll_mask(fd));
		if ((entry.revents & events) == events)
			return;
		usleep(500);
	}
}

void check_send(struct site site, int fd, const char *text)
{
	size_t length = strlen(text);

	check_returns(site, "send", send(fd, text, length, MSG_NOSIGNAL), (long)length);
}

void check_receive(struct site site, int fd, const char *text)
{
	char got[256] = "";
	size_t length = strlen(text);

	assert_true(length < sizeof(got));
	for (size_t have = 0; have < length;) {
		wait_for_events(site, fd, POLLIN);
		int count = check_succeeds(site, "recv", recv(fd, got + have, length - have, 0));

		if (count == 0)
			break;
		have += count;
	}
	if (strcmp(got, text) != 0)
		fail_at(site, "received \"%s\", expected \"%s\"", got, text);
}

void check_end(struct site site, int fd)
{
	char byte;

	wait_for_events(site, fd, POLLIN);
	check_returns(site, "recv at the end of the stream", recv(fd, &byte, 1, 0), 0);
}

int unread_bytes(int fd)
{
	int count = -1;

	assert_returns(ioctl(fd, FIONREAD, &count), 0);
	return count;
}

int int_option(int fd, int level, int name)
{
	int value = -1;
	socklen_t length = sizeof(value);

	assert_returns(getsockopt(fd, level, name, &value, &length), 0);
	assert_int_equal(length, sizeof(value));
	return value;
}

void set_int_option(int fd, int level, int name, int value)
{
	assert_returns(setsockopt(fd, level, name, &value, sizeof(value)), 0);
}

int take_error(int fd)
{
	return int_option(fd, SOL_SOCKET, SO_ERROR);
}

void set_timeout(int fd, int name, int ms)
{
	struct timeval timeout = { ms / 1000, ms % 1000 * 1000L };

	assert_returns(setsockopt(fd, SOL_SOCKET, name, &timeout, sizeof(timeout)), 0);
}

void set_linger(int fd, int seconds)
{
	struct linger linger = { .l_onoff = 1, .l_linger = seconds };

	assert_returns(setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger)), 0);
}

struct tcp_info tcp_info_of(int fd)
{
	struct tcp_info info;
	socklen_t length = sizeof(info);

	assert_returns(getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &length), 0);
	assert_int_equal(length, sizeof(info));
	return info;
}

int queued_bytes(int fd)
{
	int count = -1;

	assert_returns(ioctl(fd, SIOCOUTQ, &count), 0);
	return count;
}

void set_nonblocking(int fd, bool on)
{
	int others = must(fcntl(fd, F_GETFL)) & ~O_NONBLOCK;

	assert_returns(fcntl(fd, F_SETFL, others | (on ? O_NONBLOCK : 0)), 0);
}

int closed_descriptor(void)
{
	int fd = idle_pipe();

	assert_returns(close(fd), 0);
	return fd;
}

static int pipe_holding(size_t bytes)
{
	int ends[2];

	must(pipe(ends));
	assert_returns(write(ends[1], "x", bytes), (long)bytes);
	return ends[0];
}

int ready_pipe(void)
{
	return pipe_holding(1);
}

int idle_pipe(void)
{
	return pipe_holding(0);
}

static void count_delivery(int number)
{
	(void)number;
	deliveries++;
}

void count_signal(int number, int flags)
{
	struct sigaction action = { .sa_handler = count_delivery, .sa_flags = flags };

	must(sigaction(number, &action, NULL));
}

int signals_counted(void)
{
	return deliveries;
}
