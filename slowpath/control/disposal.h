/*
 * Gets rid of what clients have sent. Every close() of a file may wait for its file system, and the
 * last one for much else. So what is not known to be harmless goes to a closer (closer.h). Like the
 * closers and the table of descriptors, this exists once in a process.
 */
#ifndef ACCEL_DISPOSAL_H
#define ACCEL_DISPOSAL_H

#include <sys/types.h>

#include "slowpath/tcp/stack.h"

/* The sender, in place of a user, of all that comes by the socket that is open to everyone. */
#define STRANGERS ((uid_t)-1)

/* @descriptor_limit is how many descriptors acceld can use for its clients. */
bool disposal_init(uint32_t descriptor_limit);

/* Takes over a descriptor that came in a message. Returns whether it was harmless, and is closed.
 */
bool dispose_of_file(int fd, uid_t sender);
/* Takes over a control connection that has been shut down, and may have descriptors queued. */
void dispose_of_connection(int fd, uid_t sender);

/* Whether more may be taken from @sender. Its clients in good standing are refused last. */
bool disposal_admits(uid_t sender, bool in_good_standing);
/* Counts a refusal, and now and then logs one. */
void disposal_note_refusal(struct stack *stack, uid_t sender);
/* Whether another connection may be accepted. It may come with descriptors queued. */
bool disposal_has_room(bool for_stranger);

/* Starts and reaps closers. Returns when to call it again. */
uint64_t disposal_serve(uint64_t now);

#endif
