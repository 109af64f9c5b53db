/* How a command of accelctl talks to acceld. Unless noted, a failure is logged with its remedy. */
#ifndef ACCEL_ASK_H
#define ACCEL_ASK_H

#include "common/abi/control.h"
#include "common/base/message.h"
#include "ctl/stat_list.h"

/* How long acceld may take to answer. */
#define ASK_TIMEOUT (10 * SECOND)

/* A connection to acceld's control socket. */
struct daemon_link {
	const char *path;
	int fd;
};

/* Room for any reply. `list` is the body of one for which control_reply_is_list(). */
union reply {
	struct control_message message;
	struct {
		char header[CONTROL_HEADER_BYTES];
		_Alignas(struct stat_record) uint8_t list[CONTROL_LIST_BYTES];
	};
};

/* The records in a reply to CONTROL_STATS. */
static inline struct stat_list stats_of_reply(const union reply *reply)
{
	const struct stat_record *begin = (const struct stat_record *)reply->list;

	return (struct stat_list){ begin, begin + reply->message.length / sizeof(*begin) };
}

/* Returns a connected socket or a negative errno, and logs nothing. */
int ask_try_connect(const char *path);

/*
 * As ask_on(), but logs nothing. Returns 0, -EPROTO if acceld speaks another version (which is then
 * in the reply), -EBADMSG for a malformed reply, or another negative errno.
 */
int ask_try(int fd, struct control_message request, union reply *reply, struct fd_list *received);

bool ask_open(struct daemon_link *link, const char *path);
void ask_close(struct daemon_link *link);

/* For an answer that takes longer than ASK_TIMEOUT. @timeout is in microseconds, or NEVER. */
void ask_set_timeout(struct daemon_link *link, uint64_t timeout);

/*
 * Sends @request, whose `op` is set, and reads the reply. True means only that acceld has answered:
 * the caller must still check the reply's `result`. @received may be NULL.
 */
bool ask_on(struct daemon_link *link, struct control_message request, union reply *reply,
	    struct fd_list *received);

/* ask_on() for CONTROL_STATS. */
bool ask_stats(struct daemon_link *link, union reply *reply);

/* Asks about acceld's interface number @id. Returns false past the last, and logs nothing. */
bool ask_try_interface(int fd, uint32_t id, struct interface_report *report);

/* Makes one request that has no arguments, on a connection of its own. */
bool ask(const char *path, enum control_op op, union reply *reply);

#endif
