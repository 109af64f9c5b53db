/*
 * Tells a hung fast path from one that is idle, short of CPU, or on a machine that was paused.
 *
 * Each active core has a heartbeat, a counter that changes at least once a second. Silence is
 * counted in checks and not in time, and counts against a core only if the scheduler does not
 * explain it.
 */
#ifndef ACCEL_WATCHDOG_H
#define ACCEL_WATCHDOG_H

#include <sys/types.h>

#include "common/daemons/shm.h"

#define WATCHDOG_INTERVAL (500 * MILLISECOND)

enum thread_state {
	THREAD_UNKNOWN,
	THREAD_RUNNABLE, /* it runs, or waits for a CPU or a disk */
	THREAD_ASLEEP,
	THREAD_STOPPED,
};

struct thread_report {
	enum thread_state state;
	uint64_t cpu_time;
};

typedef struct thread_report thread_probe(pid_t process, pid_t thread);

struct watchdog {
	struct daemon_shm *shm;
	pid_t process;
	thread_probe *probe;
	uint64_t next_check;
	uint64_t steady_since; /* no check has been late, and no core starved, since then */
	uint32_t checks_while_starting;
	struct core_health {
		uint32_t heartbeat, silent_checks;
		uint64_t cpu_time, stalled;
	} cores[MAX_CORES];
};

/* Reads a thread's state and CPU time from /proc. */
struct thread_report probe_thread(pid_t process, pid_t thread);

void watchdog_start(struct watchdog *watchdog, struct daemon_shm *shm, pid_t process,
		    thread_probe *probe, uint64_t now);

/* Returns true if the fast path has hung. It does nothing before watchdog->next_check. */
bool watchdog_check(struct watchdog *watchdog, bool ready, uint64_t now);

/*
 * Whether acceld has @waited too long for the fast path, not counting time in which that was
 * starved or the machine was paused.
 */
bool watchdog_is_overdue(const struct watchdog *watchdog, uint64_t waited, uint64_t now);

#endif
