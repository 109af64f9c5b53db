/*
 * While accel carries a connection that the kernel has opened, the program's socket stays
 * established, so that it keeps the port and the tuple. It is made mute by an IPsec policy that
 * blocks all that it sends, and deaf by a filter that drops all that it receives. Neither lends its
 * holder a privilege, as repair mode would.
 */
#ifndef ACCEL_MUTE_H
#define ACCEL_MUTE_H

#include "common/wire/address.h"
#include "slowpath/net/mute_bpf.h"
#include "slowpath/util/loop.h"

struct muter {
	/* The owner sets these, and zeroes the rest. */
	void *context;
	/* A segment has reached a deaf socket. */
	void (*on_stray)(void *context, const struct stray_report *report);
	/* The muted socket of @owner has an error, or has been disconnected, and not by acceld. */
	void (*on_death)(void *context, void *owner);

	struct mute_bpf *skeleton;
	struct ring_buffer *reports;
	struct watch strays, deaths;
	uint32_t reports_left; /* how many more this round may handle */
	int stand_in;	       /* the deaf listener of muter_cover() */
};

/*
 * Loads the programs, for descriptors below @descriptor_limit, and tests that a muted socket cannot
 * send. Logs a failure.
 */
bool muter_open(struct muter *muter, uint32_t descriptor_limit);

/* Mutes and deafens the established socket @fd of @tuple. Call unmute() even if this fails. */
bool mute(struct muter *muter, int fd, const struct tuple *tuple, void *owner);
void unmute(struct muter *muter, int fd, const struct tuple *tuple);
/* Returns false if the muted socket is no longer established. */
bool mute_read_numbers(struct muter *muter, int fd, struct sequence_numbers *numbers);
/* Stops on_death() for the socket, which acceld is about to disconnect. */
void mute_unwatch(struct muter *muter, int fd);

/* These two are the halves of mute(), for a socket that only acceld holds. */
bool mute_set_policy(int fd, const struct tuple *tuple, bool on);
bool mute_set_filter(const struct muter *muter, int fd, bool on);

/* Keeps a segment of @tuple from drawing a reset while no socket has it. NULL ends that. */
void muter_cover(struct muter *muter, const struct tuple *tuple);

#endif
