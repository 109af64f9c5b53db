/*
 * Asks the kernel (sock_diag) which socket has a port or a tuple now. A program can close or change
 * a socket just after showing it to acceld, and the kernel shares ports among sockets that acceld
 * is never shown.
 */
#ifndef ACCEL_DIAG_H
#define ACCEL_DIAG_H

#include "slowpath/tcp/stack.h"
#include "slowpath/util/netlink.h"

#define DIAG_VERDICTS 64u

struct diag {
	struct netlink netlink; /* its socket is NULL if the kernel cannot answer */
	/* A cache of the answers of diag_kernel_agrees(). */
	struct diag_verdict {
		struct listen_key key;
		struct address address;
		int ifindex;
		uint64_t until;
		bool agrees, has_other;
	} verdicts[DIAG_VERDICTS];
};

/* Names one kernel socket, which no later one on its tuple can be mistaken for. */
struct socket_id {
	uint64_t cookie;
	struct tuple tuple;
	int device; /* to which it is bound, or 0 */
};

struct diag_socket {
	uint64_t cgroup;
	uint32_t receive_queue, send_queue;
	bool is_shut_down, has_md5;
};

/* Warns if the kernel cannot answer. acceld then goes only by the sockets that it is shown. */
void diag_open(struct diag *diag);

/* Whether the socket with @cookie is established on @tuple, and is not bound to a device. */
bool diag_is_established(struct diag *diag, const struct tuple *tuple, uint64_t cookie);
/* Whether that socket is in any state on @tuple, and some process still holds it. */
bool diag_is_held(struct diag *diag, const struct tuple *tuple, uint64_t cookie);
/* Fills in the state and the queues of the socket with @cookie, if that is on entry->tuple. */
void diag_describe(struct diag *diag, uint64_t cookie, struct socket_entry *entry);

/* Returns false unless that socket is established. */
bool diag_read_established(struct diag *diag, const struct socket_id *id,
			   struct diag_socket *socket);
/* Whether some socket listens on the local address and port of @id. */
bool diag_has_listener(struct diag *diag, const struct socket_id *id);
/* Aborts the socket's connection. Returns false if it is gone, or the kernel cannot do that. */
bool diag_destroy(struct diag *diag, const struct socket_id *id);
/* The id of the cgroup that acceld's own sockets get, or 0. */
uint64_t diag_own_cgroup(struct diag *diag);

/* Below, @ifindex is the device by which segments arrive, unless their address is loopback's. */

/* Whether a kernel socket, other than one in TIME_WAIT, is connected with @tuple. */
bool diag_has_connection(struct diag *diag, int ifindex, const struct tuple *tuple);

/*
 * Removes the kernel's TIME_WAIT entry for @tuple. Returns false if there is none, or if the kernel
 * was built without CONFIG_INET_DIAG_DESTROY.
 */
bool diag_end_time_wait(struct diag *diag, int ifindex, const struct tuple *tuple);

/* Whether the kernel would give a SYN for @address to the listener of @key. */
bool diag_kernel_agrees(struct diag *diag, int ifindex, struct stack *stack,
			const struct listen_key *key, const struct address *address);

#endif
