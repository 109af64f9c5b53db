/* Starts the userfaultfd and its thread when a program would gain, and stops them when not. */
#ifndef ACCEL_SHIM_LIFECYCLE_H
#define ACCEL_SHIM_LIFECYCLE_H

#include "shim/elide/policy.h"

/*
 * Whether the input at @site, of @length bytes to @address, is to be elided. It may take the
 * process lock. A refusal is counted.
 */
bool elision_accepts_input(struct site *site, uintptr_t address, size_t length);

/* Whether an input is worth a look at its site. It winds down machinery that nothing needs. */
bool elision_considers_input(uintptr_t start, size_t length);

/* Opens the_index.faults. Returns why not, if not. */
enum refusal userfaultfd_open(void);
void userfaultfd_close(void);

/* debugger.c: refuses while the process is traced. */
enum refusal debugger_check(void);

#endif
