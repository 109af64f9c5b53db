/*
 * Takes connections over from the kernel (docs/takeover.md): the answers to CONTROL_OFFER for a
 * peer on another host and to CONTROL_TAKE_OVER, and the care of the muted sockets afterwards.
 */
#ifndef ACCEL_TAKEOVER_H
#define ACCEL_TAKEOVER_H

#include "slowpath/net/mute_bpf.h"
#include "slowpath/net/mute_record.h"
#include "slowpath/net/socket_stock.h"

#define COUNTED_REFUSALS 16384u
#define STRAY_PEERS 1024u

struct client;
struct conn;
struct member;
struct server;

struct takeovers {
	bool works; /* sockets can be muted, and the record is open */
	struct mute_record record;
	struct socket_stock stock;
	/* By a socket's cookie: a fingerprint of the last refusal that was counted for it. */
	uint32_t counted[COUNTED_REFUSALS];
	/* By address: the peers whose segments have strayed, and how long they are left alone. */
	struct stray_peer {
		struct address address;
		uint64_t pause, until;
	} stray_peers[STRAY_PEERS];
};

/* Call it once the control socket is bound and the device is open. It logs what does not work. */
void takeovers_start(struct server *server);

/* Returns the result of CONTROL_OFFER, or 0 if the broker of direct connections must answer. */
int takeover_offer(struct server *server, struct member *member, int fd);
/* Returns the endpoint, or a negative errno. If this keeps *@fd, it sets it to -1. */
int takeover_request(struct client *client, const struct tcp_settings *settings, int *fd);

/* For struct stack_io. */
bool takeover_rebuild(struct server *server, struct snapshot *end);
void takeover_release_muted(struct server *server, struct conn *conn, bool lives_on);

/* strays.c */
void strays_handle(struct server *server, const struct stray_report *report);
/* Whether a segment from @peer has strayed so lately that its connections are not taken over. */
bool strays_rule_out(struct server *server, const struct address *peer);

#endif
