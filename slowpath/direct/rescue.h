/*
 * The rescue. A reader must give its socket to another program, but its ring has unread bytes, and
 * their writer has died and so cannot flush them. Nothing can be added to the receive queue of the
 * reader's socket outside repair mode, which the reader must never see. So acceld builds the
 * connection anew on the same tuple: a socket for the reader that has those bytes, and a stand-in
 * for the writer that ends as the writer did. With both ends new, any sequence numbers will do.
 */
#ifndef ACCEL_RESCUE_H
#define ACCEL_RESCUE_H

#include "slowpath/direct/broker.h"
#include "slowpath/policy/fd_quota.h"

/*
 * These serve CONTROL_BEGIN_RESCUE and CONTROL_RESCUE. They return the reply's descriptor or a
 * negative errno. The caller keeps @old, which is the reader's socket, and @file.
 */
int rescue_begin(struct member *member, int old);
int rescue_finish(struct member *member, struct fd_quota *quota, int old, int file,
		  struct rescue_request request);

#endif
