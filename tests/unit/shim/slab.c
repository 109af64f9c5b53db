/* The shim's allocator of small objects. */
#include <string.h>
#include <sys/mman.h>

#include "shim/runtime/memory.h"
#include "tests/unit/rig/test.h"

#define OBJECTS 50000u

struct object {
	uintptr_t references;
	uint32_t fill[50];
};

static struct object *objects[OBJECTS];

static void take(struct slab *slab, uint32_t number)
{
	objects[number] = slab_take(slab);
	require(objects[number] && !objects[number]->references);
	for (size_t i = 0; i < ARRAY_SIZE(objects[number]->fill); i++)
		objects[number]->fill[i] = number;
}

static void give_back(struct slab *slab, uint32_t number)
{
	for (size_t i = 0; i < ARRAY_SIZE(objects[number]->fill); i++)
		require(objects[number]->fill[i] == number);
	slab_return(slab, objects[number]);
}

static uint32_t count_resident_objects(void)
{
	uint32_t count = 0;

	for (uint32_t number = 0; number < OBJECTS; number++) {
		uint8_t present;

		require(!mincore((char *)objects[number] - (uintptr_t)objects[number] % PAGE_BYTES,
				 1, &present));
		count += present & 1;
	}
	return count;
}

TEST(a_burst_of_objects_leaves_few_pages_and_harms_none_that_stay)
{
	struct slab slab = { .size = sizeof(struct object) };
	const uint32_t stride = 7919, kept = 20;

	for (int round = 0; round < 2; round++) {
		for (uint32_t number = round ? kept : 0; number < OBJECTS; number++)
			take(&slab, number * stride % OBJECTS);
		assert_int_equal(count_resident_objects(), OBJECTS);
		for (uint32_t number = 0; number < OBJECTS - kept; number++)
			give_back(&slab,
				  (kept + number * 13 % (OBJECTS - kept)) * stride % OBJECTS);
		assert_in_range(count_resident_objects(), kept, OBJECTS / 5);
	}
	for (uint32_t number = 0; number < kept; number++)
		give_back(&slab, number * stride % OBJECTS);
}
