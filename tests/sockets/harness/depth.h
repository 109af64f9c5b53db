/* How much stack a function takes, with all that it calls. */
#pragma once

#include "checks.h"

/* The limits that docs/compatibility.md states. */
enum {
	REQUEST_BYTES = 1536, /* a small read or write that does not wait */
	ANY_CALL_BYTES = 4096,
};

/* Runs the function on a stack of its own, and fails if it uses more than `bytes` of it. */
#define assert_fits(function, bytes) check_depth(HERE, #function, function, bytes)

void check_depth(struct site site, const char *name, void (*function)(void), size_t most);
/* Returns memory for a stack, with a guard page below it. */
void *guarded_stack(size_t size);
