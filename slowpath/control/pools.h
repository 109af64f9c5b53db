/* Accepts the write log's pool files that programs offer (common/abi/pool_file.h). */
#ifndef ACCEL_POOLS_H
#define ACCEL_POOLS_H

#include "common/base/base.h"

struct pool_file {
	uint32_t chunks; /* 0 while the program has no pool file */
	int fd;		 /* kept for the next fast path */
};

struct attached_program;

/* Returns 0 or a negative errno. If it keeps *@fd, it sets that to -1. */
int pools_accept(struct attached_program *attached, int *fd, uint32_t chunks);
/* Unmaps and closes the program's pool file. The fast path must have forgotten the program. */
void pools_forget(struct attached_program *attached);

#endif
