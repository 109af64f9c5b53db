/* The control server: its socket (common/abi/control.h), and the state behind the requests. */
#ifndef ACCEL_SERVER_H
#define ACCEL_SERVER_H

#include "slowpath/control/captures.h"
#include "slowpath/control/drain.h"
#include "slowpath/control/registry.h"
#include "slowpath/control/trimmer.h"
#include "slowpath/place/place.h"
#include "slowpath/policy/admission.h"
#include "slowpath/policy/fd_quota.h"
#include "slowpath/supervisor/supervisor.h"

/* How many clients of the abstract socket may be connected without having rejoined. */
#define MAX_STRANGERS 64

struct server {
	/* The owner sets these, zeroes the rest, and calls server_init(). */
	struct stack *stack;
	struct netdev *netdev;
	struct supervisor *supervisor;
	struct placer *placer;
	const struct admission *admission;
	struct fd_quota *fd_quota;
	const struct policy *policy;
	const struct run_state *run_state;

	const char *path;	/* of the control socket */
	struct watch listening; /* the control socket */
	/* The abstract socket. Anyone may connect, so a new stranger displaces an old one. */
	struct watch rejoining;
	struct client *strangers[MAX_STRANGERS];
	size_t strangers_seen;

	int fault_device; /* /dev/userfaultfd, once the policy has listed a user for it. Else -1. */
	uint32_t port_limit;	   /* the most ephemeral ports that acceld reserves */
	uint64_t next_rejoin_look; /* when rejoin_serve() next looks for absent processes */
	struct registry registry;
	struct capture_slot capture_slots[MAX_CAPTURES];
	struct pin_totals pin_totals;
	struct drain drain;
	struct trimmer trimmer;
};

void server_init(struct server *server);
/* Binds the control socket to @path, which must outlive the server, for @group or -1. */
bool server_open(struct server *server, const char *path, gid_t group);
/* Only once we can answer: a NIC takes seconds to open, and a program would stand still for them.
 */
bool server_listen(struct server *server);
/* For processes that have since given up their privileges, or changed their root. */
void server_open_to_rejoin(struct server *server);
void server_close(struct server *server);
/* Sees to what is being closed. Returns when to call it again. */
uint64_t server_serve(struct server *server, uint64_t now);
/* From its own handler, or from outside loop_dispatch(). */
void server_drop(struct client *client);
/* Takes over @fd, the connection for a child that is yet to be forked. Returns NULL on failure. */
struct client *server_add_child(const struct client *parent, int fd);
/* Whom its descriptors count against (disposal.h). */
uid_t server_sender_of(const struct client *client);
/* It is no stranger any more. */
void server_stop_waiting_for(struct client *client);

/* sockets.c: requests that come with a program's socket. They return an id or -errno. */
int sockets_listen(struct server *server, struct program *program,
		   const struct control_message *request, int fd);
int sockets_hand_back(struct client *client, const struct control_message *request, int fd);
/* If this keeps *@fd, it sets it to -1. @message becomes the reply. */
int sockets_connect(struct client *client, struct control_message *message, int *fd);

/* Sets the budget of ephemeral ports from the range that the kernel has now. */
void sockets_read_port_range(struct server *server);
/* For struct stack_io. */
int sockets_reserve_port(struct server *server, uint16_t *port);

#endif
