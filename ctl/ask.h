/* How a command of accelctl talks to acceld. Each failure is logged, with its remedy. */
#ifndef ACCEL_ASK_H
#define ACCEL_ASK_H

#include "common/abi/control.h"
#include "common/base/message.h"

/* How long acceld may take over an answer. */
#define ASK_TIMEOUT (10 * SECOND)

struct daemon_link {
	const char *path;
	int fd;
};

/* Returns a connected socket or a negative errno, and logs nothing. */
int ask_try_connect(const char *path);

bool ask_open(struct daemon_link *link, const char *path);
void ask_close(struct daemon_link *link);

/* For an answer that takes longer than ASK_TIMEOUT. @patience may be NEVER. */
void ask_set_timeout(struct daemon_link *link, uint64_t patience);

/*
 * Sends @message, whose `op` is set, and reads the reply into it. True means that acceld answered:
 * `result` is still to be looked at. @sent and @received may be NULL.
 */
bool ask_on(struct daemon_link *link, struct control_message *message, const struct fd_list *sent,
	    struct fd_list *received);

/* One request that has no arguments, on a connection of its own. */
bool ask(const char *path, enum control_op op, struct control_message *reply);

#endif
