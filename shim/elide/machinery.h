/* Starts the userfaultfd and its thread when a program would gain, and stops them when not. */
#ifndef ACCEL_SHIM_MACHINERY_H
#define ACCEL_SHIM_MACHINERY_H

#include "shim/elide/policy.h"

/*
 * Whether the input at @site, of @length bytes to @address, is to be elided. It may take the
 * process lock. A refusal is counted.
 */
bool machinery_takes_input(struct site *site, uintptr_t address, size_t length);

/* Whether an input is worth a look at its site. It winds down machinery that nothing needs. */
bool machinery_minds_input(uintptr_t start, size_t length);

/* Opens the_index.faults. Returns why not, if not. */
enum refusal machinery_open(void);
void machinery_close(void);

/* debugger.c: refuses while the process is traced. */
enum refusal debugger_check(void);

#endif
