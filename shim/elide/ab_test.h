/*
 * Decides whether elision makes the whole process faster, by measuring it with and without. The
 * accounts of policy.h cannot tell: what a copy costs depends on the machine and its caches, and so
 * does what elision adds to the work of the kernel and the fast path.
 *
 * The program's input is cut into slices of some megabytes, and each has a cost in time. A test has
 * two halves, first in the present mode and then in the other. The better mode is then kept until
 * the next test. This file has only the decisions, and reads no clock.
 */
#ifndef ACCEL_SHIM_AB_TEST_H
#define ACCEL_SHIM_AB_TEST_H

#include "common/base/base.h"

/* In each half. Its result is the second lowest cost per MiB. */
#define AB_SLICES 8u

enum ab_phase {
	AB_FIRST_HALF,
	AB_SECOND_HALF,
	AB_WAITING,
};

/* All zeros is the start of a test that elides first. */
struct ab_test {
	enum ab_phase phase;
	bool copying;			     /* the mode that the process is to be in */
	unsigned slices;		     /* of this half */
	uint64_t lowest;		     /* of their costs per MiB */
	uint64_t eliding_cost, copying_cost; /* the results */
	uint64_t kibibytes, switching_cost;  /* of the whole test */
	uint64_t wait;			     /* the cost that must pass before the next test */
	unsigned doublings;		     /* of the next wait */
	bool elision_won;		     /* the last test */
};

/* Records a slice. It has not @settled if the change of mode was still in progress. */
void ab_test_record(struct ab_test *test, uint64_t cost, uint64_t bytes, bool steady);

#endif
