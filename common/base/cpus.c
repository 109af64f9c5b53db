#include "common/base/cpus.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool read_cpu(const char **text, unsigned long *cpu)
{
	char *end;

	*text += strspn(*text, " \t");
	if (**text < '0' || **text > '9')
		return false;
	*cpu = strtoul(*text, &end, 10);
	*text = end + strspn(end, " \t");
	return *cpu < CPU_SETSIZE;
}

bool cpus_parse(cpu_set_t *cpus, const char *text)
{
	unsigned long first, last;

	CPU_ZERO(cpus);
	while (read_cpu(&text, &first)) {
		last = first;
		if (*text == '-' && (text++, !read_cpu(&text, &last) || last < first))
			break;
		for (; first <= last; first++)
			CPU_SET(first, cpus);
		if (!*text)
			return true;
		if (*text++ != ',')
			break;
	}
	CPU_ZERO(cpus);
	return false;
}

const char *cpus_print(struct cpu_list *list, const cpu_set_t *cpus)
{
	char *end = list->text;

	*end = '\0';
	for_each_cpu(cpu, cpus) {
		if (!cpu || !CPU_ISSET(cpu - 1, cpus))
			end += sprintf(end, end == list->text ? "%u" : ",%u", cpu);
		else if (!CPU_ISSET(cpu + 1, cpus))
			end += sprintf(end, "-%u", cpu);
	}
	return list->text;
}
