/* The allocator of ids, against a naive model. */
#include "slowpath/util/id_alloc.h"
#include "tests/unit/rig/test.h"

#define ITEMS 50

static void compare_ids(uint64_t seed)
{
	struct id_alloc ids = { .limit = ITEMS };
	void *model[ITEMS + 1] = { 0 };
	uint32_t used = 0;

	for (uintptr_t step = 1; step < 2000; step++) {
		uint32_t id = random_below(&seed, ITEMS + 1);

		assert_ptr_equal(id_owner(&ids, id), model[id]);
		if (model[id] && random_chance(&seed, step / 20)) {
			id_return(&ids, id);
			model[id] = NULL;
			used--;
		} else if (used == ITEMS - 1) {
			assert_int_equal(id_take(&ids, &ids), 0);
		} else {
			id = id_take(&ids, (void *)step);
			require(id && id < ITEMS && !model[id]);
			model[id] = (void *)step;
			used++;
		}
		assert_int_equal(ids_in_use(&ids), used);
	}
	assert_null(id_owner(&ids, UINT32_MAX));
	id_alloc_free(&ids);
}

TEST(ids_are_unique_and_bounded)
{
	for_each_seed(20, compare_ids);
}
