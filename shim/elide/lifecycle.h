/* Starts the userfaultfd and its thread when a program would gain, and stops them when not. */
#ifndef ACCEL_SHIM_LIFECYCLE_H
#define ACCEL_SHIM_LIFECYCLE_H

#include "shim/elide/policy.h"

/*
 * Whether the read at @site, of @length bytes to @address, is to be elided. It starts elision if
 * need be, and so may take the process lock. A refusal is counted.
 */
bool elision_accepts_input(struct site *site, uintptr_t address, size_t length);

/*
 * A quick first check: whether a read is large enough, or goes to absent pages, so that its site is
 * worth looking up. If the policy has no more use for elision, this also takes a step towards
 * stopping it.
 */
bool elision_considers_input(uintptr_t start, size_t length);

/* Opens the_index.faults. Returns REFUSED_NOTHING, or the reason for the failure. */
enum refusal userfaultfd_open(void);
/* Closes the_index.faults, records that elision has stopped, and restores the signal actions. */
void userfaultfd_close(void);

/* debugger.c: refuses while the process is traced. */
enum refusal debugger_check(void);

#endif
