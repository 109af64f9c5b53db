/* The rig's host, with every frame that it sends checked, and the faults that can be injected. */
#ifndef FUZZ_WORLD_H
#define FUZZ_WORLD_H

#include "tests/fuzz/harness/packet.h"
#include "tests/unit/rig/app.h"

#define HOST_STATION 1

extern struct world {
	struct host *host;
	/* What peers send is the rig's pattern, at the sequence number less this. */
	uint32_t origin;
	uint32_t mtu;
	/* The route to FIRST_STATION, which may change. */
	enum route_kind way;
	bool by_gateway;
	/* A new connection may find no endpoint or flow, or no room in the steering table. */
	bool at_limit, steering_fails;
	/* A program that is not honest may send anything. */
	bool has_scribbler;
	/* If set, runs between a hand-back's snapshot and the reading of its queues. */
	action_fn *during_hand_back;
} world;

struct address world_address(uint8_t station, bool v6);

void world_begin(void);
/* Creates a program. At times its receive chunk pool is all but used up. */
struct app *world_create_app(void);
/* Kills the programs. All their state must then be freed in time, though no peer answers. */
void world_end(void);

/* Runs the daemons, and the peers that answer by themselves, until all are quiet. */
void world_settle(void);
void world_pass(uint64_t duration);

/* Queues a frame for the next burst. If it parses as TCP, its payload is set to the pattern. */
void world_queue(struct packet *packet, bool seal, enum checksum_state checksum);
void world_deliver(void);

/* Hands back whatever @endpoint is, which may be nothing. */
void world_hand_back(struct app *app, uint32_t endpoint);

/* trouble.c. An injected fault lasts until world_calm(), or the end of the next wait. */
void world_calm(void);
/* Actions. */
void world_wait(void);
void world_trouble(void);

/* invariants.c */
void check_flows(const struct host *host);

#endif
