/*
 * Reads and closes control connections. When the kernel drops a message, it also drops the
 * descriptors in it. One of those may be its file's last reference, and releasing that can block.
 * So no message is removed from a queue before all its descriptors are in acceld's table, from
 * where they go to disposal.h.
 */
#ifndef ACCEL_INTAKE_H
#define ACCEL_INTAKE_H

#include "common/base/message.h"

/*
 * As message_receive(), without waiting. If acceld has no descriptor number free, @fds is left
 * empty. The result -ETOOMANYREFS leaves the message queued: it has more descriptors than acceld
 * can take, or has any though @fds is NULL.
 */
ssize_t intake_receive(int connection, uid_t sender, void *message, size_t length,
		       struct fd_list *fds);
void intake_close(int connection, uid_t sender);
/*
 * If @fds has only an envelope (common/abi/control.h), this closes that and puts its content in its
 * place.
 */
void intake_open_envelope(struct fd_list *fds, uid_t sender);

/* Reserves one descriptor number for when all others are in use. Returns whether it is held. */
bool intake_reserve_fd(void);
void intake_release_fd(void);

#endif
