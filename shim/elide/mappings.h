/*
 * Which of the program's mappings may hold lazy pages. Mappings are registered whole: a part would
 * become a mapping of its own, and mremap() of the whole would fail.
 */
#ifndef ACCEL_SHIM_MAPPINGS_H
#define ACCEL_SHIM_MAPPINGS_H

#include "shim/elide/elide.h"
#include "shim/elide/index.h"

/* Makes the range eligible if it can be. It takes the layout lock, and charges @site. */
enum refusal mappings_admit(uintptr_t start, uintptr_t end, struct site *site);

/* Returns 0 or a negative errno. */
int mapping_register(int fd, uintptr_t start, uintptr_t end);

/* The fault thread's last step. */
void mappings_release_all(int fd);

/* In a child: registers what holds lazy pages, and forgets the rest. */
bool mappings_inherit(int fd);

/* A device may go on using a pinned page after we have dropped it. */
enum refusal mappings_check_pins(void);

#endif
