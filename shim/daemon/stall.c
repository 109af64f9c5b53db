#include "shim/daemon/stall.h"

#include <poll.h>
#include <sys/socket.h>

#include "shim/daemon/dial.h"
#include "shim/runtime/report.h"

/* The modes for tests wait longer, so that their outcome does not depend on the machine's load. */
#define LONGEST_WAIT_IN_TESTS (5 * SECOND)

/* How long a stall is taken to last if there is no probe. */
#define UNWATCHED_STALL SECOND

static _Atomic bool is_stalled;
static _Atomic uint64_t stalled_at;

/*
 * A control connection that is shut down with nothing sent. acceld closes its end as soon as it
 * runs. The probe is only ever polled, so forked children share it.
 */
static struct own_fd probe = { .movable = true };

/* What is left of the time for one hold of the process lock. */
static struct {
	uint64_t hold, left;
} allowance;

/* Waits up to *@time, and takes off what has passed. */
static bool poll_for(int fd, short events, uint64_t *time)
{
	struct pollfd entry = { fd, events };
	uint64_t now = *time ? clock_now() : 0, deadline = now + *time;
	long result;

	do {
		struct timespec timeout = to_timespec(*time);

		result = sys(SYS_ppoll, &entry, 1, &timeout);
		now = *time ? clock_now() : now;
		*time = deadline - min_of(now, deadline);
	} while (result == -EINTR);
	return result > 0;
}

bool daemon_is_stalled(void)
{
	bool is_over;
	int fd;

	if (likely(!load_relaxed(&is_stalled)))
		return false;
	fd = own_pin(&probe);
	is_over = fd >= 0 ? poll_for(fd, POLLIN, &(uint64_t){ 0 })
			  : clock_now() - load_relaxed(&stalled_at) >= UNWATCHED_STALL;
	if (fd >= 0)
		own_unpin(&probe);
	if (is_over)
		store_relaxed(&is_stalled, false);
	return !is_over;
}

void daemon_watch_stall(void)
{
	int fd;

	assert_holds(RANK_PROCESS);
	if (likely(!load_relaxed(&is_stalled) && own_fd(&probe) < 0) || in_vfork_child())
		return;
	if (!daemon_is_stalled()) {
		own_close(&probe);
	} else if (own_fd(&probe) < 0 && (fd = dial_without_waiting(session.daemons_user)) >= 0) {
		sys(SYS_shutdown, fd, SHUT_WR);
		own_adopt(&probe, fd);
	}
}

static void begin_stall(void)
{
	store_relaxed(&stalled_at, clock_now());
	if (!atomic_exchange(&is_stalled, true))
		log_at(LOG_ERROR, "acceld does not answer; not waiting for it until it does");
}

static uint64_t longest_wait(void)
{
	return settings.takeover == TAKEOVER_AUTO ? LONGEST_DAEMON_WAIT : LONGEST_WAIT_IN_TESTS;
}

static uint64_t *time_left(void)
{
	if (allowance.hold != process_lock_holds()) {
		allowance.hold = process_lock_holds();
		allowance.left = longest_wait();
	}
	return &allowance.left;
}

void daemon_allow_wait(uint64_t time)
{
	*time_left() = max_of(*time_left(), time);
}

/* Whether it is still worth waiting. If the time has run out, this begins a stall. */
static bool may_wait(void)
{
	daemon_watch_stall();
	if (daemon_is_stalled())
		return false;
	if (*time_left())
		return true;
	begin_stall();
	daemon_watch_stall();
	return false;
}

bool daemon_await(int control, short events)
{
	if (!may_wait())
		return poll_for(control, events, &(uint64_t){ 0 });
	if (poll_for(control, events, time_left()))
		return true;
	*time_left() = 0;
	return may_wait();
}

bool daemon_await_unlocked(int control, short events)
{
	if (daemon_is_stalled())
		return false;
	if (poll_for(control, events, &(uint64_t){ longest_wait() }))
		return true;
	begin_stall();
	return false;
}

bool daemon_nap(void)
{
	uint64_t start = clock_now();

	if (!may_wait())
		return false;
	poll_for(-1, 0, &(uint64_t){ MILLISECOND });
	*time_left() -= min_of(*time_left(), clock_now() - start);
	return true;
}
