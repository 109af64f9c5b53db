/*
 * Tells a hung fast path from one that is idle, short of CPU, or on a machine that was paused.
 *
 * Each active core has a pulse, which changes at least once a second. Silence is counted in looks
 * and not in time, and only what the scheduler cannot account for is held against a core.
 */
#ifndef ACCEL_WATCHDOG_H
#define ACCEL_WATCHDOG_H

#include <sys/types.h>

#include "common/daemons/shm.h"

#define LOOK_INTERVAL (500 * MILLISECOND)

enum thread_state {
	THREAD_UNKNOWN,
	THREAD_WANTS_MACHINE, /* it runs, or waits for a CPU or a disk */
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
	uint64_t next_look;
	uint64_t steady_since; /* no look has been late, and no core starved, since then */
	uint32_t looks_starting;
	struct vitals {
		uint32_t pulse, silent_looks;
		uint64_t cpu_time, blame;
	} cores[MAX_CORES];
};

/* Reads /proc. */
struct thread_report probe_thread(pid_t process, pid_t thread);

void watchdog_start(struct watchdog *watchdog, struct daemon_shm *shm, pid_t process,
		    thread_probe *probe, uint64_t now);

/* Returns true if it has hung. It does nothing before watchdog.next_look. */
bool watchdog_look(struct watchdog *watchdog, bool ready, uint64_t now);

/* Whether a fast path has kept acceld waiting for too long, though it had the means to go on. */
bool watchdog_is_overdue(const struct watchdog *watchdog, uint64_t waited, uint64_t now);

#endif
