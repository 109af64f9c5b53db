/*
 * Gives unused memory back to the kernel. It runs slowpath/tcp/trim.c and relief.c from the event
 * loop, in steps short enough to keep the loop responsive.
 */
#ifndef ACCEL_TRIMMER_H
#define ACCEL_TRIMMER_H

#include "common/base/base.h"

struct server;

struct trimmer {
	uint64_t next_pass;	   /* or NEVER */
	uint64_t most_connections; /* since the heap was last trimmed */
	uint32_t heap_trims_due;   /* bit n is for the pass n after this one */
	bool has_spare_pages;	   /* a later pass may find something to free */
	bool is_releasing;	   /* what the last pass found cold is not all freed yet */
};

/* Does what is due. Returns when to call it again. */
uint64_t trimmer_serve(struct server *server, uint64_t now);

#endif
