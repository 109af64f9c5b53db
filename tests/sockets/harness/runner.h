/* Finds cases by name, and runs each in a process of its own. */
#pragma once

#include <stdbool.h>

struct selection {
	char **patterns; /* each a group, or a glob over GROUP/CASE; none selects every case */
	int count;
};

/* Each returns the program's exit status. */
int list_cases(struct selection selection);
/* `arguments` is this program's command line, which each case's process gets again. */
int run_cases(struct selection selection, char **arguments);
int run_case_here(const char *name);
