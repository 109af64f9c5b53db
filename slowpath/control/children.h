/*
 * Children that were forked while acceld did not answer. The parent has taken a slot in the arena
 * for such a child, and has left CONTROL_ADOPT on a new control connection. acceld may come upon
 * the slot first, as when the parent has ended. It then *expects* the child, and keeps the slot and
 * all that it holds for a short time.
 */
#ifndef ACCEL_CHILDREN_H
#define ACCEL_CHILDREN_H

#include "slowpath/control/registry.h"

/* Expects a child in @slot, which is allocated in attached->processes. */
void children_expect(struct attached_program *attached, uint32_t slot);
/* Expects one in each slot that the program has taken. Returns whether any child is expected. */
bool children_find(struct attached_program *attached);
/* Frees the slots of children that have not come in time. Returns whether any is still expected. */
bool children_expire(struct attached_program *attached);
/* Forgets the expected children, and leaves the arena alone. */
void children_forget(struct attached_program *attached);

/* Makes @client the child that has @token. Returns 0 or a negative errno. */
int children_adopt(struct client *client, int arena_fd, uint32_t token);

#endif
