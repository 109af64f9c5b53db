#include "slowpath/supervisor/watchdog.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* An idle core sleeps through this many. */
#define QUIET_LOOKS (LONGEST_SLEEP / LOOK_INTERVAL)

#define MOST_BLAME (3 * LOOK_INTERVAL)
#define LONGEST_WAIT (5 * SECOND)
#define LONGEST_START_LOOKS (60 * SECOND / LOOK_INTERVAL)

/* Of a stat file in /proc, counted from the state. The system time follows. */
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
	report.state = strchr("RD", *at)   ? THREAD_WANTS_MACHINE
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
	*watchdog = (struct watchdog){ shm, process, probe, now + LOOK_INTERVAL, now };
}

/* Opening a NIC can take seconds of sleeping and of spinning. */
static bool start_has_hung(struct watchdog *watchdog)
{
	uint64_t *blame = &watchdog->cores[0].blame;
	struct thread_report report = watchdog->probe(watchdog->process, watchdog->process);

	*blame = report.state == THREAD_STOPPED ? *blame + LOOK_INTERVAL : 0;
	return *blame >= MOST_BLAME || ++watchdog->looks_starting > LONGEST_START_LOOKS;
}

/* Returns a bit for each active core that has been silent for longer than it may sleep. */
static uint32_t take_pulses(struct watchdog *watchdog)
{
	uint32_t active = max_of(load_relaxed(&watchdog->shm->cores_active), 1u), silent = 0;

	for (uint32_t index = 0; index < MAX_CORES; index++) {
		uint32_t pulse = load_relaxed(&watchdog->shm->fast[index].pulse);
		struct vitals *vitals = &watchdog->cores[index];

		if (pulse != vitals->pulse || index >= active)
			*vitals = (struct vitals){ .pulse = pulse };
		else if (++vitals->silent_looks > QUIET_LOOKS)
			silent |= 1u << index;
	}
	return silent;
}

static uint64_t blame_for(const struct vitals *vitals, const struct thread_report *report,
			  bool one_is_starved)
{
	/* It may have spun for a lock of acceld's, all the time that acceld was stopped. */
	if (report->state == THREAD_WANTS_MACHINE)
		return vitals->silent_looks > QUIET_LOOKS + 1
			       ? min_of(report->cpu_time - vitals->cpu_time, LOOK_INTERVAL)
			       : 0;
	if (report->state == THREAD_UNKNOWN)
		return LOOK_INTERVAL / 8;
	/* Cores wait for each other. */
	return report->state == THREAD_ASLEEP && one_is_starved ? 0 : LOOK_INTERVAL;
}

static bool a_core_has_hung(struct watchdog *watchdog, uint64_t now)
{
	struct thread_report reports[MAX_CORES];
	uint32_t silent = take_pulses(watchdog);
	bool starved = false, hung = false;

	for_each_bit(index, silent) {
		reports[index] = watchdog->probe(watchdog->process,
						 load_relaxed(&watchdog->shm->fast[index].thread));
		starved |= reports[index].state == THREAD_WANTS_MACHINE;
	}
	if (starved)
		watchdog->steady_since = now;
	for_each_bit(index, silent) {
		struct vitals *vitals = &watchdog->cores[index];

		vitals->blame += blame_for(vitals, &reports[index], starved);
		vitals->cpu_time = reports[index].cpu_time;
		hung |= vitals->blame >= MOST_BLAME;
	}
	return hung;
}

bool watchdog_look(struct watchdog *watchdog, bool ready, uint64_t now)
{
	if (now < watchdog->next_look)
		return false;
	if (now - watchdog->next_look > LOOK_INTERVAL)
		watchdog->steady_since = now;
	watchdog->next_look = now + LOOK_INTERVAL;
	return ready ? a_core_has_hung(watchdog, now) : start_has_hung(watchdog);
}

bool watchdog_is_overdue(const struct watchdog *watchdog, uint64_t waited, uint64_t now)
{
	return min_of(waited, now - watchdog->steady_since) > LONGEST_WAIT;
}
