/* What the files of the control target share. */
#ifndef FUZZ_CONTROL_H
#define FUZZ_CONTROL_H

#include "common/abi/arena.h"
#include "common/abi/control.h"
#include "common/base/message.h"
#include "tests/fuzz/harness/packet.h"

#define PORT_NAME "port"

/* namespace.c */

/* Moves into a new network namespace. Returns false, with errno set, if that is not allowed. */
bool namespace_enter(void);
/* Gives it loopback, and an interface with neighbours that leads nowhere. */
void namespace_furnish(void);
/* One of the addresses that mean something there. */
struct address take_address(void);
uint32_t count_descriptors(void);

/* daemon.c: acceld, with the fast path in the same thread and a clock of our own. */

void daemon_start(void);
/* Before each input. */
void daemon_reset(void);
int daemon_connect(void);
/* The index of its network device. */
int daemon_ifindex(void);
/* Whether our user is among its userfaultfd-users. */
bool daemon_lists_us(void);
/* Lets it work until it sleeps, with at most @spare descriptors to open, if that is not -1. */
void daemon_run(int spare);
void daemon_pass(uint64_t duration);
void daemon_trouble(void);
/* Drains it, and resumes it. */
void daemon_depart(void);
/* Fails unless it comes to hold nothing, now that its clients are gone. */
void daemon_assert_idle(void);

/* descriptors.c: what programs show to acceld. */

enum socket_kind {
	FRESH_SOCKET,
	LISTENING_SOCKET,
	UNSUITABLE,
};

struct shown {
	int fd;
	enum socket_kind kind; /* as it was made */
};

/* Call it in another namespace than the daemon's. */
void descriptors_make_foreign(void);
/* Mostly a new socket of kind @usual, else any descriptor, old or new. */
struct shown *take_descriptor(enum socket_kind usual);
/* Keeps @fd for take_descriptor(). */
void descriptors_keep(int fd, enum socket_kind kind);
/* An action: a program may do what it likes with a socket that it has shown. */
void descriptors_meddle(void);
void descriptors_close_all(void);
uint16_t take_port(void);

/* clients.c: all but the last are actions. */

void ask(void);
void babble_and_die(void);
void use_endpoint(void);
void live_a_connection(void);
void outlive_daemon(void);
void clients_end_all(void);

/* traffic.c */

void endpoint_use(struct arena *arena, uint32_t id);
/* Returns false if the peer stays silent. */
bool peer_answer(const struct segment *sent, const struct mac *host, struct packet *answer);

#endif
