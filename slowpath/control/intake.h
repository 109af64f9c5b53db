/*
 * Reads and closes control connections. A descriptor that the kernel drops with a message may be
 * its file's last, and releasing that can wait. So no message leaves a queue here before all its
 * descriptors are in our table, from where they go to disposal.h.
 */
#ifndef ACCEL_INTAKE_H
#define ACCEL_INTAKE_H

#include "common/base/message.h"

/*
 * As message_receive(), without waiting. With no descriptor free, @fds is left empty. The result
 * -ETOOMANYREFS leaves the message queued: it has more descriptors than we can take, or has any
 * though @fds is NULL.
 */
ssize_t intake_receive(int connection, uid_t sender, void *message, size_t length,
		       struct fd_list *fds);
void intake_close(int connection, uid_t sender);

/* One number is kept for when all others are in use. Returns whether we have it. */
bool intake_keep_spare(void);
void intake_free_spare(void);

#endif
