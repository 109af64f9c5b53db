#include "shim/elide/ab_test.h"

/* Elision must save this much, so that noise seldom makes it win where it loses. */
#define MARGIN_PERCENT 5
/* A first win by less than this is tested again at once. */
#define CLEAR_PERCENT 20
/* A test ends early if the first EARLY_STOP_SLICES of copying all cost this much more. */
#define EARLY_STOP_SLICES 3u
#define EARLY_STOP_PERCENT 50
/* The wait for the next test is this many times what the last one is estimated to have lost. */
#define WAIT_PER_LOSS 128
/* Each test that keeps the mode doubles the wait, this many times at most. */
#define MOST_DOUBLINGS 4u

static void start_half(struct ab_test *test, enum ab_phase phase, bool copying)
{
	test->phase = phase;
	test->copying = copying;
	test->slices = 0;
}

static void conclude(struct ab_test *test)
{
	uint64_t eliding = test->eliding_cost, copying = test->copying_cost;
	uint64_t difference = max_of(eliding, copying) - min_of(eliding, copying);
	uint64_t loss = test->switching_cost + difference * (test->kibibytes / 2) / KIB;
	bool copy = 100 * eliding > (100 - MARGIN_PERCENT) * copying;
	bool is_doubtful =
		!copy && !test->elision_won && 100 * eliding > (100 - CLEAR_PERCENT) * copying;
	bool is_confirmed = copy != test->copying;

	*test = (struct ab_test){
		.phase = AB_WAITING,
		.copying = copy,
		.eliding_cost = eliding,
		.copying_cost = copying,
		.elision_won = !copy,
		.wait = is_doubtful ? 0
				    : WAIT_PER_LOSS * loss << (is_confirmed ? test->doublings : 0),
		.doublings = is_confirmed ? min_of(test->doublings + 1, MOST_DOUBLINGS) : 0,
	};
}

/*
 * Keeps the half's second lowest cost as its result. Warming up, idleness and other programs only
 * ever add to a cost, so the low samples are the accurate ones.
 */
static void sample(struct ab_test *test, uint64_t cost)
{
	uint64_t *result = test->copying ? &test->copying_cost : &test->eliding_cost;

	if (!test->slices++)
		test->lowest = *result = UINT64_MAX;
	*result = min_of(*result, max_of(test->lowest, cost));
	test->lowest = min_of(test->lowest, cost);

	if (test->phase == AB_FIRST_HALF) {
		if (test->slices == AB_SLICES)
			start_half(test, AB_SECOND_HALF, !test->copying);
	} else if (test->slices == AB_SLICES ||
		   (test->slices == EARLY_STOP_SLICES && test->copying &&
		    100 * test->lowest > (100 + EARLY_STOP_PERCENT) * test->eliding_cost)) {
		conclude(test);
	}
}

void ab_test_record(struct ab_test *test, uint64_t cost, uint64_t bytes, bool steady)
{
	uint64_t kibibytes = max_of(bytes / KIB, (uint64_t)1);

	if (test->phase == AB_WAITING) {
		test->wait -= min_of(test->wait, cost);
		if (!test->wait)
			start_half(test, AB_FIRST_HALF, test->copying);
	} else if (!steady) {
		test->switching_cost += cost;
	} else {
		test->kibibytes += kibibytes;
		sample(test, cost * KIB / kibibytes);
	}
}
