/* Assertions that name the call, the result and errno, and waits that are always bounded. */
#pragma once

#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

/* LAB_SLOWNESS, or 1. scripts/lab/waiting.py stretches its waits by the same factor. */
int slowness(void);

/* The time-out of a wait for something that must happen. */
#define WAIT_LIMIT_MS (8000 * slowness())

enum {
	QUIET_MS = 30,	 /* how long to watch for what must not happen */
	TIMEOUT_MS = 60, /* for timeouts that a case lets expire */
};

/* Poll masks as TCP reports them when asked for every event. */
enum {
	READABLE = POLLIN | POLLRDNORM,
	WRITABLE = POLLOUT | POLLWRNORM,
	AT_END = READABLE | POLLRDHUP,
	HUNG_UP = AT_END | WRITABLE | POLLHUP,
};

/* Where a check was written, so that a failure points at the case and not at the harness. */
struct site {
	const char *file;
	int line;
};

#define HERE ((struct site){ __FILE__, __LINE__ })

_Noreturn void fail_at(struct site site, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

/* The call returns exactly this value. */
#define assert_returns(call, value) check_returns(HERE, #call, (call), (value))
/* The call returns -1 with this errno. */
#define assert_fails(call, error) check_fails(HERE, #call, (errno = 0, (call)), (error))
/* The call does not fail. Yields its result, a descriptor for instance. */
#define must(call) check_succeeds(HERE, #call, (call))

/* Polls the condition until it holds. */
#define await(condition)                                    \
	for (int64_t await_start = now_ms(); !(condition);) \
	pause_or_give_up(HERE, #condition, await_start)

/* The descriptor's whole poll mask is this, now. */
#define assert_mask(fd, mask) check_mask(HERE, (fd), (mask))
/* Waits until the descriptor reports all of these poll events. */
#define await_events(fd, events) wait_for_events(HERE, (fd), (events))
/* Waits for a reset or a refusal, and leaves its error pending. */
#define await_reset(fd) await_events(fd, POLLERR | POLLHUP | POLLRDHUP)
/* None of these poll events, and no error or hang-up, shows for QUIET_MS. */
#define assert_quiet(fd, events) \
	assert_returns(poll(&(struct pollfd){ (fd), (events), 0 }, 1, QUIET_MS), 0)

/* Sends the string, without its terminator, in one call. */
#define send_text(fd, text) check_send(HERE, (fd), (text))
/* The next bytes to arrive are this string. */
#define expect_text(fd, text) check_receive(HERE, (fd), (text))
/* The next thing to arrive is an orderly end of the stream. */
#define expect_end(fd) check_end(HERE, (fd))
/*
 * The call that began at `start`, a now_ms(), lasted at least TIMEOUT_MS. Only the watchdog sets an
 * upper bound.
 */
#define assert_timed_out(start) check_timed_out(HERE, (start))

int64_t now_ms(void);
int poll_mask(int fd);
int unread_bytes(int fd);
int int_option(int fd, int level, int name);
void set_int_option(int fd, int level, int name, int value);
/* Reads, and so clears, SO_ERROR. */
int take_error(int fd);
/* `name` is SO_RCVTIMEO or SO_SNDTIMEO. */
void set_timeout(int fd, int name, int ms);
void set_linger(int fd, int seconds);
struct tcp_info tcp_info_of(int fd);
/* SIOCOUTQ: bytes not yet acknowledged, whether sent or not. */
int queued_bytes(int fd);
void set_nonblocking(int fd, bool on);
/* A descriptor number that was open a moment ago. */
int closed_descriptor(void);
/* The read end of a pipe that holds one byte. */
int ready_pipe(void);
/* The read end of a pipe that never becomes ready. */
int idle_pipe(void);

/* Catches the signal with these sigaction flags, and counts its deliveries. */
void count_signal(int number, int flags);
int signals_counted(void);

/* The functions behind the macros above. */
void check_returns(struct site site, const char *call, long result, long expected);
void check_fails(struct site site, const char *call, long result, int expected);
int check_succeeds(struct site site, const char *call, long result);
void pause_or_give_up(struct site site, const char *condition, int64_t start);
void check_mask(struct site site, int fd, int expected);
void wait_for_events(struct site site, int fd, int events);
void check_send(struct site site, int fd, const char *text);
void check_receive(struct site site, int fd, const char *text);
void check_end(struct site site, int fd);
void check_timed_out(struct site site, int64_t start);
