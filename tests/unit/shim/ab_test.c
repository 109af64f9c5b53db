/* Elision's A/B test, on programs whose costs are made up. */
#include "shim/elide/ab_test.h"

#include "tests/unit/rig/test.h"

#define SLICE ((uint64_t)16 * MIB)

struct program {
	uint64_t eliding, copying; /* the cost of a slice */
	unsigned disturbed;	   /* of every four slices, how many cost up to ten times more */
	struct ab_test test;
	bool was_copying;
	uint32_t dice;
	uint64_t slices;
};

/* Runs @slices slices, and returns their cost. The slice after a change of mode costs double. */
static uint64_t run(struct program *program, unsigned slices)
{
	uint64_t total = 0;

	while (slices--) {
		bool copying = program->test.copying, settled = copying == program->was_copying;
		uint64_t cost = (copying ? program->copying : program->eliding) * (settled ? 1 : 2);

		total += cost;
		program->dice = program->dice * 1664525 + 1013904223;
		if (program->slices++ % 4 < program->disturbed)
			cost *= 2 + (program->dice >> 16) % 9;
		program->was_copying = copying;
		ab_test_record(&program->test, cost, SLICE, settled);
	}
	return total;
}

TEST(the_better_mode_is_kept_and_tests_cost_little)
{
	static const unsigned percents[] = { 20, 50, 75, 90, 103, 110, 140, 300 };

	for (size_t i = 0; i < ARRAY_SIZE(percents); i++) {
		for (unsigned disturbed = 0; disturbed < 4; disturbed++) {
			struct program program = { percents[i] * 10000ull, 1000000, disturbed };
			uint64_t best = 20000 * min_of(program.eliding, program.copying);

			assert_in_range(run(&program, 20000), best, best + best / 100);
		}
	}
}

TEST(a_tie_goes_to_copying)
{
	struct program program = { 970000, 1000000 };

	run(&program, 2 * AB_SLICES + 1);
	assert_int_equal(program.test.phase, AB_WAITING);
	assert_true(program.test.copying);
}

TEST(a_wide_win_cuts_the_copying_short)
{
	struct program program = { 400000, 1000000 };

	run(&program, AB_SLICES + AB_SLICES / 2);
	assert_int_equal(program.test.phase, AB_WAITING);
	assert_false(program.test.copying);
}

TEST(a_narrow_win_by_luck_does_not_last)
{
	struct program program = { 900000, 1000000 };

	run(&program, 2 * AB_SLICES + 1);
	assert_false(program.test.copying);
	program.copying = 800000;
	run(&program, 2 * AB_SLICES + 3);
	assert_int_equal(program.test.phase, AB_WAITING);
	assert_true(program.test.copying);
}

TEST(a_change_of_load_is_noticed_however_long_the_old_one_lasted)
{
	struct program program = { 700000, 1000000 };

	run(&program, 1000000);
	program.eliding = 1300000;
	run(&program, 20000);
	assert_false(program.test.elision_won);
	program.eliding = 700000;
	run(&program, 20000);
	assert_true(program.test.elision_won);
}
