/* The control server: its socket (common/abi/control.h), and the state behind the requests. */
#ifndef ACCEL_SERVER_H
#define ACCEL_SERVER_H

#include "slowpath/control/captures.h"
#include "slowpath/control/drain.h"
#include "slowpath/control/registry.h"
#include "slowpath/control/takeover.h"
#include "slowpath/control/trimmer.h"
#include "slowpath/direct/broker.h"
#include "slowpath/place/place.h"
#include "slowpath/policy/admission.h"
#include "slowpath/policy/fd_quota.h"
#include "slowpath/supervisor/supervisor.h"

/* The most unproven clients: those of the rejoin socket that have not yet rejoined. */
#define MAX_UNPROVEN_CLIENTS 64

struct server {
	/* The owner sets these, zeroes the rest, and calls server_init(). */
	struct stack *stack;
	struct netdev *netdev;
	struct supervisor *supervisor;
	struct placer *placer;
	struct broker *broker;
	const struct admission *admission;
	struct fd_quota *fd_quota;
	const struct policy *policy;
	const struct run_state *run_state;

	const char *path;	/* of the control socket */
	struct watch listening; /* the control socket */
	/*
	 * The rejoin socket, an abstract one. Anyone may connect, so a new unproven client evicts
	 * the oldest from the ring below.
	 */
	struct watch rejoining;
	struct client *unproven[MAX_UNPROVEN_CLIENTS];
	size_t unproven_seen;

	int fault_device; /* /dev/userfaultfd, once the policy has listed a user for it. Else -1. */
	uint32_t port_limit;	    /* the most ephemeral ports that acceld reserves */
	uint64_t next_absent_check; /* when rejoin_serve() next looks for absent processes */
	struct registry registry;
	struct capture_slot capture_slots[MAX_CAPTURES];
	struct pin_totals pin_totals;
	struct drain drain;
	struct trimmer trimmer;
	struct takeovers takeovers;
};

void server_init(struct server *server);
/* Binds the control socket to @path, which must outlive the server, for @group or -1. */
bool server_open(struct server *server, const char *path, gid_t group);
/*
 * Call it only once acceld can answer: a NIC takes seconds to open, and a program that had
 * connected would stand still for that long.
 */
bool server_listen(struct server *server);
/*
 * Opens the rejoin socket, for processes that can no longer reach the control socket because they
 * have given up their privileges or changed their root.
 */
void server_open_to_rejoin(struct server *server);
void server_close(struct server *server);
/* Runs the closers, and pauses accepting while they are behind. Returns when to call it again. */
uint64_t server_serve(struct server *server, uint64_t now);
/* Detaches and frees @client. Call it from that client's handler, or outside loop_dispatch(). */
void server_drop(struct client *client);
/* Takes over @fd, the connection for a child that is yet to be forked. Returns NULL on failure. */
struct client *server_add_child(const struct client *parent, int fd);
/* Has @client's process id read from its next message, which a child will send. */
void server_await_pid(struct client *client);
/* The sender that the descriptors from @client count against (disposal.h). */
uid_t server_sender_of(const struct client *client);
/* Takes @client out of the unproven clients, if it is one. */
void server_remove_unproven(struct client *client);

/* sockets.c: requests that come with a program's socket. They return an id or -errno. */
int sockets_listen(struct server *server, struct program *program,
		   const struct control_message *request, int fd);
/* If this keeps *@fd, it sets it to -1. @message becomes the reply. */
int sockets_connect(struct client *client, struct control_message *message, int *fd);

/* Sets the budget of ephemeral ports from the present net.ipv4.ip_local_port_range. */
void sockets_read_port_range(struct server *server);
/* For struct stack_io. */
int sockets_reserve_port(struct server *server, uint16_t *port);

#endif
