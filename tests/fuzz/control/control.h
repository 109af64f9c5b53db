/* What the files of the control target share. */
#ifndef FUZZ_CONTROL_H
#define FUZZ_CONTROL_H

#include "common/abi/arena.h"
#include "common/abi/control.h"
#include "common/base/message.h"
#include "tests/fuzz/harness/packet.h"

#define NETDEV_NAME "port"

/* namespace.c */

/* Moves into a new network namespace. Returns false, with errno set, if that is not allowed. */
bool namespace_enter(void);
/* Sets up loopback, and a veth with routes and neighbours behind which no host answers. */
void namespace_configure(void);
/* Picks an address that is local, a neighbour's, routed or unreachable in that namespace. */
struct address take_address(void);
uint32_t count_descriptors(void);

/* daemon.c: acceld, with the fast path in the same thread and a clock of our own. */

void daemon_start(void);
/* Before each input. */
void daemon_reset(void);
int daemon_connect(void);
/* The index of acceld's network device. */
int daemon_ifindex(void);
/* Whether the fuzzer's user is among acceld's userfaultfd-users. */
bool daemon_lists_us(void);
/* Runs acceld until it sleeps. Unless @spare is -1, only that many descriptors are free. */
void daemon_run(int spare);
void daemon_pass(uint64_t duration);
void daemon_trouble(void);
/* Gives acceld enough descriptors for takeovers, or only the usual few. */
void daemon_make_room(bool roomy);
/* Drains acceld, and resumes it. */
void daemon_drain(void);
/* Call it once all clients are gone. Fails unless acceld releases everything in time. */
void daemon_assert_idle(void);

/* descriptors.c: what programs show to acceld. */

enum socket_kind {
	FRESH_SOCKET,
	LISTENING_SOCKET,
	UNSUITABLE,
	ESTABLISHED_SOCKET,
};

struct shown {
	int fd;
	enum socket_kind kind; /* as it was made */
};

/* Call it in another namespace than the daemon's. */
void descriptors_make_foreign(void);
/* Picks a descriptor: mostly a new socket of kind @usual, else any, old or new. */
struct shown *take_descriptor(enum socket_kind usual);
/* Keeps @fd for take_descriptor(). */
void descriptors_keep(int fd, enum socket_kind kind);
/* An action: a program may do what it likes with a socket that it has shown. */
void descriptors_meddle(void);
void descriptors_close_all(void);
uint16_t take_port(void);

/* clients.c: all but the last are actions. */

void ask(void);
void send_and_die(void);
void use_endpoint(void);
void live_a_connection(void);
void move_a_connection(void);
void outlive_daemon(void);
void clients_end_all(void);

/* members.c */

/* An action. */
void use_broker(void);
void members_end_all(void);

/* traffic.c */

void endpoint_use(struct arena *arena, uint32_t id);
/* Returns false if the peer stays silent. */
bool peer_answer(const struct segment *sent, const struct mac *host, struct packet *answer);

#endif
