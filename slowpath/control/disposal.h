/*
 * Closes the descriptors that clients have sent, without ever blocking acceld. Any close() of a
 * file may wait for its file system, and the last close() may wait for much else. So a descriptor
 * that is not known to be harmless goes to a closer process (closer.h). Like the closers and the
 * table of descriptors, this module's state exists once in a process.
 */
#ifndef ACCEL_DISPOSAL_H
#define ACCEL_DISPOSAL_H

#include <sys/types.h>

#include "slowpath/tcp/stack.h"

/* Anyone may connect to the rejoin socket, so its unproven clients count as this one sender. */
#define UNPROVEN_SENDER ((uid_t)-1)

/* @descriptor_limit is how many descriptors acceld can use for its clients. */
bool disposal_init(uint32_t descriptor_limit);

/* Takes over a descriptor that came in a message. Returns whether it was harmless, and is closed.
 */
bool dispose_of_file(int fd, uid_t sender);
/* Takes over a control connection that has been shut down, and may have descriptors queued. */
void dispose_of_connection(int fd, uid_t sender);

/*
 * Whether more descriptors may be received from @sender. The limit is higher for a @well_behaved
 * client: one that is attached, and has never sent a descriptor that needed a closer.
 */
bool disposal_admits(uid_t sender, bool well_behaved);
/* Counts a refusal, and logs at most one a minute. */
void disposal_note_refusal(struct stack *stack, uid_t sender);
/*
 * Whether another connection may be accepted, given that it may need a closer for the descriptors
 * in its queue. The rejoin socket may use only half of the room.
 */
bool disposal_has_room(bool for_rejoin_socket);

/* Starts and reaps closers. Returns when to call it again. */
uint64_t disposal_serve(uint64_t now);

#endif
