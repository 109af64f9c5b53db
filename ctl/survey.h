/* What `accelctl tune` finds under /proc and /sys. It only reads, and skips what it may not. */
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
	bool of_port;
};

/* A thread that is a program's under accel, or that is confined to the fast path's CPUs. */
struct task {
	pid_t process, thread;
	char name[NAME_BYTES];
	cpu_set_t cpus;
	bool attached;
	unsigned long ticks;
	unsigned busy_percent;
};

enum answer {
	UNKNOWN,
	NO,
	YES
};

struct survey {
	/* The caller sets these. Without acceld, the fast path is looked for among processes. */
	const char *root;
	bool has_daemon, port_huge_pages;
	uint64_t huge_pages;
	pid_t fast_path;
	struct placement placement;

	cpu_set_t online, nodes, isolated, tickless;
	cpu_set_t siblings; /* share a core with the fast path, and are not its own */
	cpu_set_t slowed;   /* of the fast path's, those with a governor other than "performance" */
	char governor[32], thp[16], shared_thp[16];
	long free_huge_mib, node_free_huge_mib;
	enum answer irqbalance;
	bool sees_all; /* every process of the machine, and what each has mapped */

	struct interrupt *interrupts; /* the port's, and others that reach the fast path's CPUs */
	size_t interrupt_count;
	struct task *tasks;
	size_t task_count;
};

/* @pause lets time pass between two looks at the threads, and returns how much. */
void survey_take(struct survey *survey, uint64_t (*pause)(void));
void survey_free(struct survey *survey);

/* Whether the fast path is known, and has fewer CPUs than it would with no setting. */
bool survey_has_reserved_cpus(const struct survey *survey);

/* For survey.c, in this order. */
void survey_find_daemons(struct survey *survey);
void survey_tasks(struct survey *survey, uint64_t (*pause)(void));

/* Adds a zeroed element to an array, and returns it. Exits if there is no memory. */
void *survey_grow(void *array, size_t *count, size_t size);

#endif
