#include "slowpath/place/place.h"

#include <errno.h>
#include <numa.h>
#include <numaif.h>
#include <string.h>

#include "common/base/log.h"
#include "common/base/topology.h"
#include "slowpath/daemon.h"
#include "slowpath/place/huge.h"

/* Huge pages pay only under traffic, so each round of looking has to be earned by this much. */
#define BYTES_PER_ROUND (256 * MIB)
#define CHECK_INTERVAL SECOND
/* A step holds up acceld, and whoever uses that memory. The pause is this many times as long. */
#define PAUSE_FACTOR 200
#define PAUSE_WHEN_SHORT (60 * SECOND)

struct placement placement = { .node = NO_NODE };

static struct bitmask *preferred;
static bool use_huge_pages;
static struct huge_memory memories[MAX_PROGRAMS];
static uint32_t memory_end;
static uint32_t turn = MAX_PROGRAMS; /* the memory that this round has come to */
static uint64_t next_step, bytes_at_round;

static void prefer_node(void)
{
	if (numa_available() < 0)
		return;
	/* Whatever we inherited: with no node, memory should lie near whoever first touches it. */
	set_mempolicy(MPOL_DEFAULT, NULL, 0);
	if (placement.node == NO_NODE)
		return;
	/* The kernel's own size of mask may have no bit for it, and an empty mask is accepted. */
	preferred = numa_bitmask_setbit(numa_bitmask_alloc((unsigned)placement.node + 1),
					(unsigned)placement.node);
	if (!set_mempolicy(MPOL_PREFERRED, preferred->maskp, preferred->size + 1))
		return;
	log_line("cannot prefer the memory of node %d, the port's: %s; using any", placement.node,
		 strerror(errno));
	numa_bitmask_free(preferred);
	preferred = NULL;
}

static void choose_cpus(const struct options *options)
{
	cpu_set_t own;

	if (sched_getaffinity(0, sizeof(own), &own))
		return;
	placement.fast_cpus =
		options->has_cpus ? options->cpus : topology_near_cpus(&placement, &own);
	if (CPU_EQUAL(&own, &placement.fast_cpus))
		return;
	/* The kernel leaves out those that are offline, or outside our cpuset. */
	sched_setaffinity(0, sizeof(own), &placement.fast_cpus);
	sched_getaffinity(0, sizeof(own), &placement.fast_cpus);
	if (options->has_cpus)
		sched_setaffinity(0, sizeof(own), &own);
}

void place_start(void)
{
	placement = topology_locate("", acceld.options.interface, acceld.options.port);
	choose_cpus(&acceld.options);
	prefer_node();
	use_huge_pages = topology_allows_thp("");
}

void place_memory(uint32_t index, int fd, void *mapping, size_t size)
{
	/* The policy stays with the memfd, so it holds whichever process touches a page first. */
	if (preferred)
		mbind(mapping, size, MPOL_PREFERRED, preferred->maskp, preferred->size + 1, 0);
	/* Ledgers are given back one by one, which would split a huge page. */
	if (!index)
		size = offsetof(struct daemon_shm, rx_allocators);
	memories[index] = (struct huge_memory){ fd, mapping, size };
	memory_end = max_of(memory_end, index + 1);
}

void place_forget(uint32_t index)
{
	stat_add(acceld.stack.stats, huge_pages, -(uint64_t)memories[index].count);
	memories[index] = (struct huge_memory){ 0 };
}

void place_note_trimmed(uint32_t index)
{
	stat_add(acceld.stack.stats, huge_pages, -(uint64_t)huge_recount(&memories[index]));
}

static enum huge_result take_step(struct huge_memory *memory)
{
	enum huge_result result = huge_step(memory);

	stat_add(acceld.stack.stats, huge_pages, result == HUGE_MADE);
	return result;
}

void place_shm_is_ready(void)
{
	while (use_huge_pages && take_step(&memories[0]) == HUGE_MADE)
		continue;
	stat_set(acceld.stack.stats, numa_placed, preferred != NULL);
	stat_set(acceld.stack.stats, numa_node, preferred ? (uint64_t)placement.node : 0);
}

static uint64_t bytes_carried(void)
{
	return shm_stat(acceld.shm, STAT_rx_bytes) + shm_stat(acceld.shm, STAT_tx_bytes);
}

static void go_on_with_round(uint64_t now)
{
	enum huge_result result = take_step(&memories[turn]);

	if (result == HUGE_AT_END && ++turn >= memory_end)
		turn = MAX_PROGRAMS;
	next_step = now +
		    (result == HUGE_SHORT ? PAUSE_WHEN_SHORT : PAUSE_FACTOR * (clock_now() - now));
}

uint64_t place_serve(uint64_t now)
{
	if (!use_huge_pages || (turn == MAX_PROGRAMS && !stat_get(acceld.stack.stats, connections)))
		return NEVER;
	if (now < next_step)
		return next_step;
	if (turn < MAX_PROGRAMS) {
		go_on_with_round(clock_now());
	} else if (bytes_carried() - bytes_at_round >= BYTES_PER_ROUND) {
		bytes_at_round = bytes_carried();
		turn = 0;
	} else {
		next_step = now + CHECK_INTERVAL;
	}
	return next_step;
}
