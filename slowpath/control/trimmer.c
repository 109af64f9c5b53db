#include "slowpath/control/trimmer.h"

#include <malloc.h>

#include "slowpath/control/server.h"

/* The kernel takes a millisecond or two to free this much. */
#define BYTES_PER_STEP (8 * (int64_t)MIB)

/* The heap is trimmed when the connections have fallen by this many, and by a quarter. */
#define CONNECTIONS_WORTH_A_TRIM UINT64_C(1024)
/*
 * How many passes a trim of the heap is delayed. Shared ports outlive their connections, and lie
 * among them in the heap.
 */
#define HEAP_TRIM_DELAY 2

static uint64_t count_connections(struct server *server)
{
	struct trimmer *trimmer = &server->trimmer;
	const struct stack_counts *counts = &server->stack->counts;
	/* A connection in TIME_WAIT is in the heap only while it has a flow. */
	uint64_t connections = max_of(counts->connections - counts->connections_time_wait,
				      (uint64_t)ids_in_use(&server->stack->flows));

	trimmer->most_connections = max_of(trimmer->most_connections, connections);
	return connections;
}

static bool heap_is_worth_trimming(struct server *server)
{
	struct trimmer *trimmer = &server->trimmer;
	uint64_t connections = count_connections(server);

	return trimmer->most_connections - connections >=
	       max_of(trimmer->most_connections / 4, CONNECTIONS_WORTH_A_TRIM);
}

static void age_all(struct server *server)
{
	struct trimmer *trimmer = &server->trimmer;

	trimmer->has_spare_pages = trim_age_flows(server->stack);
	for_each_program(attached, server)
		trimmer->has_spare_pages |= trim_age_program(server->stack, &attached->program);
	trimmer->is_releasing = true;
	trimmer->heap_trims_due >>= 1;
	if (heap_is_worth_trimming(server)) {
		trimmer->heap_trims_due |= 1u << HEAP_TRIM_DELAY;
		trimmer->most_connections = 0;
	}
	if (trimmer->heap_trims_due & 1)
		malloc_trim(0);
	trimmer->has_spare_pages |= trimmer->heap_trims_due > 1;
}

/* Frees up to BYTES_PER_STEP of cold memory. Returns whether none is left. */
static bool release_some(struct server *server)
{
	int64_t budget = BYTES_PER_STEP, before = budget;
	bool done = trim_release_flows(server->stack, &budget);

	if (budget != before)
		place_note_trimmed(server->placer, 0);
	for_each_program(attached, server) {
		before = budget;
		done = done && trim_release_program(server->stack, &attached->program, &budget);
		if (budget != before)
			place_note_trimmed(server->placer, attached->program.index);
	}
	return done;
}

/* Returns whether some program's chunk pool is still nearly full. */
static bool relieve_all(struct server *server)
{
	bool more = false;

	for_each_program(attached, server)
		more |= relieve_receive_pools(server->stack, &attached->program);
	return more;
}

uint64_t trimmer_serve(struct server *server, uint64_t now)
{
	struct trimmer *trimmer = &server->trimmer;
	_Atomic bool *alarm = &server->stack->shm->pool_is_nearly_full;
	bool is_relieving =
		load_relaxed(alarm) && atomic_exchange(alarm, false) && relieve_all(server);

	if (is_relieving)
		store_relaxed(alarm, true);
	if (now >= trimmer->next_pass) {
		age_all(server);
		trimmer->next_pass = NEVER;
	}
	trimmer->is_releasing = trimmer->is_releasing && !release_some(server);
	if ((heap_is_worth_trimming(server) || trimmer->has_spare_pages ||
	     ids_in_use(&server->stack->flows)) &&
	    trimmer->next_pass == NEVER)
		trimmer->next_pass = now + TRIM_INTERVAL;
	return trimmer->is_releasing || is_relieving ? now : trimmer->next_pass;
}
