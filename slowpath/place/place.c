#include "slowpath/place/place.h"

#include <errno.h>
#include <numa.h>
#include <numaif.h>
#include <string.h>

#include "common/base/log.h"
#include "common/base/topology.h"

/* Huge pages pay only under traffic, so a new round starts only after this many bytes. */
#define BYTES_PER_ROUND (256 * MIB)
#define CHECK_INTERVAL SECOND
/*
 * A step stalls acceld and whoever uses that memory. The pause after it is this many times as long.
 */
#define PAUSE_FACTOR 200
#define PAUSE_WHEN_SHORT (60 * SECOND)

static void prefer_node(struct placer *placer)
{
	if (numa_available() < 0)
		return;
	/*
	 * Drop any inherited policy: with no node, memory should lie near whoever first touches it.
	 */
	set_mempolicy(MPOL_DEFAULT, NULL, 0);
	if (placer->placement.node == NO_NODE)
		return;
	/*
	 * Size the mask for the node. One of the default size may have no bit for it, and the
	 * kernel would accept the empty mask.
	 */
	placer->preferred =
		numa_bitmask_setbit(numa_bitmask_alloc((unsigned)placer->placement.node + 1),
				    (unsigned)placer->placement.node);
	if (!set_mempolicy(MPOL_PREFERRED, placer->preferred->maskp, placer->preferred->size + 1))
		return;
	log_line("cannot prefer the memory of node %d, the port's: %s; using any",
		 placer->placement.node, strerror(errno));
	numa_bitmask_free(placer->preferred);
	placer->preferred = NULL;
}

static void choose_cpus(struct placer *placer, const cpu_set_t *cpus)
{
	cpu_set_t own;

	if (sched_getaffinity(0, sizeof(own), &own))
		return;
	placer->placement.fast_cpus = cpus ? *cpus : topology_near_cpus(&placer->placement, &own);
	if (CPU_EQUAL(&own, &placer->placement.fast_cpus))
		return;
	/* The kernel leaves out those that are offline, or outside our cpuset. */
	sched_setaffinity(0, sizeof(own), &placer->placement.fast_cpus);
	sched_getaffinity(0, sizeof(own), &placer->placement.fast_cpus);
	if (cpus)
		sched_setaffinity(0, sizeof(own), &own);
}

void place_init(struct placer *placer, struct stack *stack)
{
	placer->stack = stack;
	placer->placement.node = NO_NODE;
	placer->current = MAX_PROGRAMS;
}

void place_start(struct placer *placer, const char *interface, const char *devargs,
		 const cpu_set_t *cpus)
{
	placer->placement = topology_locate("", interface, devargs);
	/* With no device there is no fast path to keep CPUs for. */
	if (interface[0] || devargs[0])
		choose_cpus(placer, cpus);
	prefer_node(placer);
	placer->use_huge_pages = topology_allows_thp("");
}

void place_memory(struct placer *placer, uint32_t index, int fd, void *mapping, size_t size)
{
	/* The policy stays with the memfd, so it holds whichever process touches a page first. */
	if (placer->preferred)
		mbind(mapping, size, MPOL_PREFERRED, placer->preferred->maskp,
		      placer->preferred->size + 1, 0);
	/* Receive allocators are given back one by one, which would split a huge page. */
	if (!index)
		size = offsetof(struct daemon_shm, rx_allocators);
	placer->memories[index] = (struct huge_memory){ fd, mapping, size };
	placer->memory_end = max_of(placer->memory_end, index + 1);
}

void place_forget(struct placer *placer, uint32_t index)
{
	stat_add(placer->stack->stats, huge_pages, -(uint64_t)placer->memories[index].count);
	placer->memories[index] = (struct huge_memory){ 0 };
}

void place_note_trimmed(struct placer *placer, uint32_t index)
{
	stat_add(placer->stack->stats, huge_pages,
		 -(uint64_t)huge_recount(&placer->memories[index]));
}

static enum huge_result take_step(struct placer *placer, struct huge_memory *memory)
{
	enum huge_result result = huge_step(memory);

	stat_add(placer->stack->stats, huge_pages, result == HUGE_MADE);
	return result;
}

void place_shm_is_ready(struct placer *placer)
{
	while (placer->use_huge_pages && take_step(placer, &placer->memories[0]) == HUGE_MADE)
		continue;
	stat_set(placer->stack->stats, numa_placed, placer->preferred != NULL);
	stat_set(placer->stack->stats, numa_node,
		 placer->preferred ? (uint64_t)placer->placement.node : 0);
}

static uint64_t bytes_carried(struct placer *placer)
{
	return shm_stat(placer->stack->shm, STAT_rx_bytes) +
	       shm_stat(placer->stack->shm, STAT_tx_bytes);
}

static void go_on_with_round(struct placer *placer, uint64_t now)
{
	enum huge_result result = take_step(placer, &placer->memories[placer->current]);

	if (result == HUGE_AT_END && ++placer->current >= placer->memory_end)
		placer->current = MAX_PROGRAMS;
	placer->next_step = now + (result == HUGE_SHORT ? PAUSE_WHEN_SHORT
							: PAUSE_FACTOR * (clock_now() - now));
}

uint64_t place_serve(struct placer *placer, uint64_t now)
{
	if (!placer->use_huge_pages ||
	    (placer->current == MAX_PROGRAMS && !placer->stack->counts.connections))
		return NEVER;
	if (now < placer->next_step)
		return placer->next_step;
	if (placer->current < MAX_PROGRAMS) {
		go_on_with_round(placer, clock_now());
	} else if (bytes_carried(placer) - placer->bytes_at_round >= BYTES_PER_ROUND) {
		placer->bytes_at_round = bytes_carried(placer);
		placer->current = 0;
	} else {
		placer->next_step = now + CHECK_INTERVAL;
	}
	return placer->next_step;
}
