#include "slowpath/util/linger.h"

#include <signal.h>
#include <unistd.h>

#include "common/base/base.h"

/*
 * The longest that a close may linger. It exceeds a scheduler tick, so that arming the timer seldom
 * reprograms the hardware.
 */
#define LINGER_LIMIT (5 * MILLISECOND)

/*
 * A program can send lingering sockets far faster than one in each LINGER_LIMIT. So once a close
 * has run into the limit, a shorter one (in microseconds) applies for SHORT_LIMIT_TIME.
 */
#define SHORT_LINGER_LIMIT 200
#define SHORT_LIMIT_TIME (100 * MILLISECOND)

static timer_t interrupter;
static volatile sig_atomic_t ran_out;

static void on_timer(int number UNUSED)
{
	ran_out = true;
}

static struct timespec current_limit(void)
{
	static uint64_t short_until;

	if (ran_out)
		short_until = clock_now() + SHORT_LIMIT_TIME;
	else if (short_until && clock_now() >= short_until)
		short_until = 0;
	ran_out = false;
	return to_timespec(short_until ? SHORT_LINGER_LIMIT : LINGER_LIMIT);
}

void linger_limit_begin(void)
{
	const struct timespec limit = current_limit();
	static bool made;

	if (!made) {
		const struct sigaction action = { .sa_handler = on_timer, .sa_flags = SA_RESTART };
		struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGRTMIN };
		sigset_t signals;

		sigemptyset(&signals);
		sigaddset(&signals, SIGRTMIN);
		made = !sigaction(SIGRTMIN, &action, NULL) &&
		       !sigprocmask(SIG_UNBLOCK, &signals, NULL) &&
		       !timer_create(CLOCK_MONOTONIC, &event, &interrupter);
	}
	timer_settime(interrupter, 0, &(struct itimerspec){ limit, limit }, NULL);
}

void linger_limit_end(void)
{
	timer_settime(interrupter, 0, &(struct itimerspec){ .it_value = { 0, 0 } }, NULL);
}

void close_without_lingering(int fd)
{
	linger_limit_begin();
	close(fd);
	linger_limit_end();
}
