/*
 * What `accelctl tune` finds under /proc and /sys. It only reads, and skips what it has no
 * permission for.
 */
#ifndef ACCEL_SURVEY_H
#define ACCEL_SURVEY_H

#include "common/base/placement.h"

/* Names are other programs' bytes. Print them only through text.h. */
#define NAME_BYTES 64

struct interrupt {
	long number;
	char name[NAME_BYTES];
	cpu_set_t cpus; /* empty if not known */
	uint64_t count; /* since boot */
	bool of_netdev; /* raised by accel's network device */
};

/* A thread that belongs to a program under accel, or that is confined to the fast path's CPUs. */
struct task {
	pid_t process, thread;
	char name[NAME_BYTES];
	cpu_set_t cpus;
	bool attached;	     /* its process has an arena */
	unsigned long ticks; /* of CPU time, user and system */
	unsigned busy_percent;
};

enum answer {
	UNKNOWN,
	NO,
	YES
};

struct survey {
	/*
	 * The caller sets these. If acceld does not answer, the survey looks for the fast path in
	 * /proc.
	 */
	const char *root;
	bool has_daemon, port_huge_pages;
	bool steers_by_tc; /* the fast path then has no buffers of DPDK's */
	uint64_t huge_pages;
	pid_t fast_path;
	struct placement placement;

	cpu_set_t online, nodes, isolated, tickless;
	/* The SMT siblings of the fast path's CPUs, without those CPUs themselves. */
	cpu_set_t siblings;
	/* The fast path's CPUs that have a governor other than "performance". */
	cpu_set_t slowed;
	char governor[32], thp[16], shared_thp[16];
	long free_huge_mib, node_free_huge_mib;
	enum answer irqbalance;
	bool sees_all; /* We could see every process of the machine, and what each has mapped. */

	/* The network device's interrupts, and others that reach the fast path's CPUs. */
	struct interrupt *interrupts;
	size_t interrupt_count;
	struct task *tasks;
	size_t task_count;
};

/*
 * @pause sleeps between two readings of the threads' CPU time, and returns how long, in
 * microseconds.
 */
void survey_take(struct survey *survey, uint64_t (*pause)(void));
void survey_free(struct survey *survey);

/* Whether the fast path is known, and has fewer CPUs than it would with no setting. */
bool survey_has_reserved_cpus(const struct survey *survey);

/* The parts of survey_take() that are in tasks.c. They must run in this order. */
void survey_find_daemons(struct survey *survey);
void survey_tasks(struct survey *survey, uint64_t (*pause)(void));

/* Adds a zeroed element to an array, and returns it. Exits if there is no memory. */
void *survey_grow(void *array, size_t *count, size_t size);

#endif
