/* Puts the daemons and their shared memory on the network device's NUMA node, and in huge pages. */
#ifndef ACCEL_PLACE_H
#define ACCEL_PLACE_H

#include "slowpath/place/huge.h"
#include "slowpath/tcp/stack.h"

struct placer {
	struct stack *stack;
	struct placement placement;
	struct bitmask *preferred; /* the device's node, or NULL if memory may lie anywhere */
	bool use_huge_pages;

	/* A round goes through all the memories, and makes one huge page in each step. */
	uint32_t
		current; /* the memory that the round has come to, or MAX_PROGRAMS between rounds */
	uint64_t next_step;
	uint64_t bytes_at_round; /* the traffic carried so far, when the last round began */
	uint32_t memory_end;	 /* one more than the highest index ever used */
	struct huge_memory memories[MAX_PROGRAMS];
};

/* @placer is zeroed. Until place_start() it prefers no node, and makes no huge pages. */
void place_init(struct placer *placer, struct stack *stack);

/*
 * Call it before memory is touched. The fast path inherits acceld's CPUs and memory policy.
 * @interface and @devargs name the device, or are empty. @cpus is the operator's choice, or NULL.
 */
void place_start(struct placer *placer, const char *interface, const char *devargs,
		 const cpu_set_t *cpus);

/*
 * Places a memfd that nobody has touched yet. @index is a program's, or 0 for the daemons' shared
 * memory.
 */
void place_memory(struct placer *placer, uint32_t index, int fd, void *mapping, size_t size);
void place_forget(struct placer *placer, uint32_t index);
/* Call it when some pages of that memory have been freed. */
void place_note_trimmed(struct placer *placer, uint32_t index);

/* Call it once the resident parts of the daemons' shared memory are backed, before any traffic. */
void place_shm_is_ready(struct placer *placer);

/* Moves memory that has filled up into huge pages. Returns when to call again. */
uint64_t place_serve(struct placer *placer, uint64_t now);

#endif
