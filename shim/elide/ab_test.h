/*
 * Decides whether elision makes the whole process faster, by measuring it with and without. The
 * per-site accounts of policy.h cannot tell: what a copy costs depends on the machine and its
 * caches, and so does what elision adds to the work of the kernel and the fast path.
 *
 * The program's input is cut into slices of some megabytes, and meter.c gives each a cost in
 * nanoseconds. A test has two halves, first in the present mode (eliding or copying) and then in
 * the other. The better mode is then kept until the next test. This file has only the decisions,
 * and reads no clock.
 */
#ifndef ACCEL_SHIM_AB_TEST_H
#define ACCEL_SHIM_AB_TEST_H

#include "common/base/base.h"

/* The slices in each half of a test. A half's result is its second lowest cost per MiB. */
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
	unsigned slices;		     /* sampled so far in this half */
	uint64_t lowest;		     /* the lowest cost per MiB among them */
	uint64_t eliding_cost, copying_cost; /* each half's result */
	uint64_t kibibytes, switching_cost;  /* totals for the whole test */
	uint64_t wait;			     /* the cost that must pass before the next test */
	unsigned doublings;		     /* how often the next wait is doubled */
	bool elision_won;		     /* elision won the last test */
};

/*
 * Records a slice of @bytes. A slice is not @steady if a change of mode was still in progress. Its
 * cost then counts as the price of switching, and not as a sample.
 */
void ab_test_record(struct ab_test *test, uint64_t cost, uint64_t bytes, bool steady);

#endif
