/*
 * A replacement for dlsym() that searches the objects that the program started with. Unlike dlsym()
 * it takes no lock, allocates nothing and leaves dlerror() alone. So a hook can look a name up at
 * its first use, even in a signal handler or a vfork child, and a program pays only for the names
 * that it calls.
 */
#ifndef ACCEL_SHIM_SYMBOLS_H
#define ACCEL_SHIM_SYMBOLS_H

#include <link.h>

#include "common/base/base.h"

struct definition {
	void *address;
	const struct link_map *object;
};

/* The object that holds this code. */
const struct link_map *symbols_own_object(void);

/*
 * The first definition in the process, and the next one after the shim's. libc must define @name,
 * so that the search ends there: the objects after libc may be unloaded at any time.
 */
struct definition symbol_first(const char *name);
struct definition symbol_next(const char *name);
/* libc's own definition, whichever other objects define @name. */
void *symbol_in_libc(const char *name);

#endif
