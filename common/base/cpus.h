/* Sets of CPUs, and their text form: "2" or "0,4-7". */
#ifndef ACCEL_CPUS_H
#define ACCEL_CPUS_H

#include <sched.h>

#include "common/base/base.h"

/* Returns false for anything but a list of at least one CPU. */
bool cpus_parse(cpu_set_t *cpus, const char *text);

/*
 * A set's text. It is a struct so that cpus_format() can return it by value, and one printf can
 * print several sets. It has room for any set.
 */
struct cpu_list {
	char text[4 * CPU_SETSIZE];
};

/* Returns the text, which lies in @list. */
const char *cpus_print(struct cpu_list *list, const cpu_set_t *cpus);

static inline struct cpu_list cpus_format(const cpu_set_t *cpus)
{
	struct cpu_list list;

	cpus_print(&list, cpus);
	return list;
}

static inline cpu_set_t cpus_in_both(const cpu_set_t *a, const cpu_set_t *b)
{
	cpu_set_t both;

	CPU_AND(&both, a, b);
	return both;
}

static inline cpu_set_t cpus_without(const cpu_set_t *all, const cpu_set_t *some)
{
	cpu_set_t rest = cpus_in_both(all, some);

	CPU_XOR(&rest, &rest, all);
	return rest;
}

static inline bool cpus_overlap(const cpu_set_t *a, const cpu_set_t *b)
{
	cpu_set_t both = cpus_in_both(a, b);

	return CPU_COUNT(&both);
}

static inline bool cpus_within(const cpu_set_t *some, const cpu_set_t *all)
{
	cpu_set_t rest = cpus_without(some, all);

	return !CPU_COUNT(&rest);
}

#define for_each_cpu(cpu, cpus)                          \
	for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++) \
		if (CPU_ISSET(cpu, cpus))

#endif
