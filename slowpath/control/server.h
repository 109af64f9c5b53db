/* The control socket (common/abi/control.h). */
#ifndef ACCEL_SERVER_H
#define ACCEL_SERVER_H

#include "slowpath/control/registry.h"

/* Takes the socket's name. */
bool server_open(void);
/* Only once we can answer: a NIC takes seconds to open, and a program would stand still for them.
 */
bool server_listen(void);
/* For processes that have since given up their privileges, or changed their root. */
void server_open_to_rejoin(void);
void server_close(void);
/* Sees to what is being closed. Returns when to call it again. */
uint64_t server_serve(uint64_t now);
/* From its own handler, or from outside loop_dispatch(). */
void server_drop(struct client *client);
/* Takes over @fd, the connection for a child that is yet to be forked. Returns NULL on failure. */
struct client *server_add_child(const struct client *parent, int fd);
/* Whom its descriptors count against (disposal.h). */
uid_t server_sender_of(const struct client *client);
/* It is no stranger any more. */
void server_stop_waiting_for(struct client *client);

/* sockets.c: requests that come with a program's socket. They return an id or -errno. */
bool sockets_init(void);
bool sockets_in_our_namespace(int fd);
int sockets_listen(struct program *program, const struct control_message *request, int fd);
int sockets_hand_back(struct client *client, const struct control_message *request, int fd);
/* If this keeps *@fd, it sets it to -1. @message becomes the reply. */
int sockets_connect(struct client *client, struct control_message *message, int *fd);

/* For struct stack_io. */
int sockets_reserve_port(struct stack *stack, uint16_t *port);

#endif
