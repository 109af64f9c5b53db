#include "slowpath/control/trimmer.h"

#include <malloc.h>

#include "slowpath/control/registry.h"
#include "slowpath/daemon.h"
#include "slowpath/place/place.h"

/* The kernel takes a millisecond or two to free this much. */
#define BYTES_PER_STEP (8 * (int64_t)MIB)

/* The heap is trimmed when the connections have fallen by this many, and by a quarter. */
#define CONNECTIONS_WORTH_A_TRIM UINT64_C(1024)
/* In passes. Shared ports outlive their connections, and lie among them in the heap. */
#define HEAP_TRIM_DELAY 2

static uint64_t next_pass = NEVER;
static uint64_t most_connections; /* since the heap was last trimmed */
static uint32_t heap_trims_due;	  /* bit n is for the pass n after this one */
static bool has_spare_pages, is_releasing;

static uint64_t count_connections(void)
{
	struct stats *stats = acceld.stack.stats;
	/* One in TIME_WAIT is in the heap only while it has a flow. */
	uint64_t connections =
		max_of(stat_get(stats, connections) - stat_get(stats, connections_time_wait),
		       (uint64_t)ids_in_use(&acceld.stack.flows));

	most_connections = max_of(most_connections, connections);
	return connections;
}

static bool heap_is_worth_trimming(void)
{
	uint64_t connections = count_connections();

	return most_connections - connections >=
	       max_of(most_connections / 4, CONNECTIONS_WORTH_A_TRIM);
}

static void age_all(void)
{
	has_spare_pages = trim_age_flows(&acceld.stack);
	for_each_registration(registration)
		has_spare_pages |= trim_age_program(&acceld.stack, &registration->program);
	is_releasing = true;
	heap_trims_due >>= 1;
	if (heap_is_worth_trimming()) {
		heap_trims_due |= 1u << HEAP_TRIM_DELAY;
		most_connections = 0;
	}
	if (heap_trims_due & 1)
		malloc_trim(0);
	has_spare_pages |= heap_trims_due > 1;
}

/* Returns whether it has freed all that is cold. */
static bool release_some(void)
{
	int64_t budget = BYTES_PER_STEP, before = budget;
	bool done = trim_release_flows(&acceld.stack, &budget);

	if (budget != before)
		place_note_trimmed(0);
	for_each_registration(registration) {
		before = budget;
		done = done && trim_release_program(&acceld.stack, &registration->program, &budget);
		if (budget != before)
			place_note_trimmed(registration->program.index);
	}
	return done;
}

/* Returns whether some pool is still nearly full. */
static bool relieve_all(void)
{
	bool more = false;

	for_each_registration(registration)
		more |= relieve_receive_pools(&acceld.stack, &registration->program);
	return more;
}

uint64_t trimmer_serve(uint64_t now)
{
	_Atomic bool *alarm = &acceld.shm->pool_is_nearly_full;
	bool is_relieving = load_relaxed(alarm) && atomic_exchange(alarm, false) && relieve_all();

	if (is_relieving)
		store_relaxed(alarm, true);
	if (now >= next_pass) {
		age_all();
		next_pass = NEVER;
	}
	is_releasing = is_releasing && !release_some();
	if ((heap_is_worth_trimming() || has_spare_pages || ids_in_use(&acceld.stack.flows)) &&
	    next_pass == NEVER)
		next_pass = now + TRIM_INTERVAL;
	return is_releasing || is_relieving ? now : next_pass;
}
