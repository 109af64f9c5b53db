/*
 * Which of the program's mappings may hold lazy pages. Mappings are registered whole: a part would
 * become a mapping of its own, and mremap() of the whole would fail.
 */
#ifndef ACCEL_SHIM_MAPPINGS_H
#define ACCEL_SHIM_MAPPINGS_H

#include "shim/elide/elide.h"
#include "shim/elide/index.h"

/*
 * Makes the range eligible for lazy pages, if its mappings are suitable. It may take the layout
 * lock, and charges @site for the work.
 */
enum refusal mappings_admit(uintptr_t start, uintptr_t end, struct site *site);

/* Registers the range with the userfaultfd @fd. Returns 0 or a negative errno. */
int mapping_register(int fd, uintptr_t start, uintptr_t end);

/* Unregisters every mapping. This is the fault thread's last step. */
void mappings_release_all(int fd);

/* In a child: registers the mappings that hold lazy pages, and forgets all other pages. */
bool mappings_inherit(int fd);

/*
 * Refuses if the process has pinned pages: a device may go on using one after we have dropped it.
 */
enum refusal mappings_check_pins(void);

#endif
