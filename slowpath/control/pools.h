/* The pool files that programs offer (common/abi/pool_file.h). */
#ifndef ACCEL_POOLS_H
#define ACCEL_POOLS_H

#include "common/base/base.h"

struct pool_file {
	uint32_t chunks; /* 0 while there is none */
	int fd;		 /* kept for the next fast path */
};

struct registration;

/* Returns 0 or a negative errno. If it keeps *@fd, it sets that to -1. */
int pools_accept(struct registration *registration, int *fd, uint32_t chunks);
/* Once the fast path has forgotten the program. */
void pools_forget(struct registration *registration);

#endif
