#include "slowpath/supervisor/watchdog.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* An idle core may sleep through this many checks. */
#define QUIET_CHECKS (LONGEST_SLEEP / WATCHDOG_INTERVAL)

/* A core has hung once this much of its silence has no excuse. */
#define LONGEST_STALL (3 * WATCHDOG_INTERVAL)
#define LONGEST_WAIT (5 * SECOND)
#define LONGEST_START_CHECKS (60 * SECOND / WATCHDOG_INTERVAL)

/* The field of user time in /proc/PID/stat, counted from the state. The system time follows. */
#define USER_TIME_FIELD 11

struct thread_report probe_thread(pid_t process, pid_t thread)
{
	struct thread_report report = { THREAD_UNKNOWN, 0 };
	char path[64], text[512] = "", *at;
	uint64_t ticks;
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/task/%d/stat", process, thread);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return report;
	at = read(fd, text, sizeof(text) - 1) > 0 ? strrchr(text, ')') : NULL;
	close(fd);
	if (!at || strlen(at) < strlen(") R"))
		return report;
	at += strlen(") ");
	report.state = strchr("RD", *at)   ? THREAD_RUNNABLE
		       : strchr("Tt", *at) ? THREAD_STOPPED
					   : THREAD_ASLEEP;
	for (int field = 0; at && field < USER_TIME_FIELD; field++)
		at = strchr(at + 1, ' ');
	if (at) {
		ticks = strtoull(at, &at, 10);
		ticks += strtoull(at, NULL, 10);
		report.cpu_time = ticks * SECOND / (uint64_t)sysconf(_SC_CLK_TCK);
	}
	return report;
}

void watchdog_start(struct watchdog *watchdog, struct daemon_shm *shm, pid_t process,
		    thread_probe *probe, uint64_t now)
{
	*watchdog = (struct watchdog){ shm, process, probe, now + WATCHDOG_INTERVAL, now };
}

/*
 * Opening a NIC can take seconds of sleeping and of spinning. So a starting fast path has hung only
 * if it stays stopped, or takes a minute.
 */
static bool start_has_hung(struct watchdog *watchdog)
{
	uint64_t *stalled = &watchdog->cores[0].stalled;
	struct thread_report report = watchdog->probe(watchdog->process, watchdog->process);

	*stalled = report.state == THREAD_STOPPED ? *stalled + WATCHDOG_INTERVAL : 0;
	return *stalled >= LONGEST_STALL ||
	       ++watchdog->checks_while_starting > LONGEST_START_CHECKS;
}

/* Returns a bit for each active core that has been silent for longer than it may sleep. */
static uint32_t find_silent_cores(struct watchdog *watchdog)
{
	uint32_t active = max_of(load_relaxed(&watchdog->shm->cores_active), 1u), silent = 0;

	for (uint32_t index = 0; index < MAX_CORES; index++) {
		uint32_t heartbeat = load_relaxed(&watchdog->shm->fast[index].heartbeat);
		struct core_health *health = &watchdog->cores[index];

		if (heartbeat != health->heartbeat || index >= active)
			*health = (struct core_health){ .heartbeat = heartbeat };
		else if (++health->silent_checks > QUIET_CHECKS)
			silent |= 1u << index;
	}
	return silent;
}

/* How much of the last interval counts against a silent core. */
static uint64_t stall_time(const struct core_health *health, const struct thread_report *report,
			   bool one_is_starved)
{
	/*
	 * A runnable core is charged the CPU time that it has used. The first check is free: the
	 * core may have spun for a lock of acceld's for as long as acceld was stopped.
	 */
	if (report->state == THREAD_RUNNABLE)
		return health->silent_checks > QUIET_CHECKS + 1
			       ? min_of(report->cpu_time - health->cpu_time, WATCHDOG_INTERVAL)
			       : 0;
	if (report->state == THREAD_UNKNOWN)
		return WATCHDOG_INTERVAL / 8;
	/* Cores wait for each other, so one may sleep while another is starved of CPU. */
	return report->state == THREAD_ASLEEP && one_is_starved ? 0 : WATCHDOG_INTERVAL;
}

static bool a_core_has_hung(struct watchdog *watchdog, uint64_t now)
{
	struct thread_report reports[MAX_CORES];
	uint32_t silent = find_silent_cores(watchdog);
	bool starved = false, hung = false;

	for_each_bit(index, silent) {
		reports[index] = watchdog->probe(watchdog->process,
						 load_relaxed(&watchdog->shm->fast[index].thread));
		starved |= reports[index].state == THREAD_RUNNABLE;
	}
	if (starved)
		watchdog->steady_since = now;
	for_each_bit(index, silent) {
		struct core_health *health = &watchdog->cores[index];

		health->stalled += stall_time(health, &reports[index], starved);
		health->cpu_time = reports[index].cpu_time;
		hung |= health->stalled >= LONGEST_STALL;
	}
	return hung;
}

bool watchdog_check(struct watchdog *watchdog, bool ready, uint64_t now)
{
	if (now < watchdog->next_check)
		return false;
	if (now - watchdog->next_check > WATCHDOG_INTERVAL)
		watchdog->steady_since = now;
	watchdog->next_check = now + WATCHDOG_INTERVAL;
	return ready ? a_core_has_hung(watchdog, now) : start_has_hung(watchdog);
}

bool watchdog_is_overdue(const struct watchdog *watchdog, uint64_t waited, uint64_t now)
{
	return min_of(waited, now - watchdog->steady_since) > LONGEST_WAIT;
}
