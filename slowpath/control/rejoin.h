/*
 * Programs that an earlier acceld served come back with their arenas, one process at a time. Until
 * a process has come it is absent: it keeps its slot, and what it holds stays reserved.
 */
#ifndef ACCEL_REJOIN_H
#define ACCEL_REJOIN_H

#include "slowpath/control/registry.h"

/* @token is the one that the process had. Returns its token now, or a negative errno. */
int rejoin_process(struct client *client, int arena_fd, uint32_t token);

/* It has hung up before its next message. It may only have lost patience, so it is absent again. */
void rejoin_undo(struct client *client);

/*
 * Rings a doorbell that an earlier acceld made. Returns 0 or a negative errno. If this closes *@fd,
 * it sets it to -1.
 */
int rejoin_doorbell(struct registration *registration, uint32_t ready_set, int *fd);

/* Lets go of absent processes that have ended. Returns when to call again. */
uint64_t rejoin_serve(struct server *server, uint64_t now);

#endif
