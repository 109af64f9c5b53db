/*
 * Programs that an earlier acceld served rejoin with their arenas, one process at a time. The first
 * process has the arena reattached. Until a process has rejoined it is absent: it keeps its slot,
 * and the sockets that it holds stay reserved.
 */
#ifndef ACCEL_REJOIN_H
#define ACCEL_REJOIN_H

#include "slowpath/control/registry.h"

/* @token is the one that the process had. Returns its token now, or a negative errno. */
int rejoin_process(struct client *client, int arena_fd, uint32_t token);

/*
 * Makes a process absent again that has hung up between its rejoin and its next message. It may
 * only have timed out waiting for the reply, and will then try again.
 */
void rejoin_undo(struct client *client);

/*
 * Takes over a doorbell that an earlier acceld made. Returns 0 or a negative errno. If this closes
 * *@fd, it sets it to -1.
 */
int rejoin_doorbell(struct attached_program *attached, uint32_t ready_set, int *fd);

/* Frees the slots of absent processes that have ended. Returns when to call again. */
uint64_t rejoin_serve(struct server *server, uint64_t now);

#endif
