/*
 * A file that lists the muted sockets. If acceld is killed they stay mute, and would hold their
 * tuples and swallow their peers' segments for as long as their programs sleep. So the next acceld
 * destroys those that the file names. The file also passes on the key of history.h.
 */
#ifndef ACCEL_MUTE_RECORD_H
#define ACCEL_MUTE_RECORD_H

#include "common/base/sysfs.h"
#include "slowpath/net/netns.h"

struct mute_record {
	int fd; /* 0 until it is open */
	struct path path;
	const struct history_key *key;
};

/* Destroys the sockets that an earlier acceld on @control_socket has left muted, and takes its key.
 */
void mute_record_recover(struct mute_record *record, const char *control_socket,
			 struct netns *netns);
/* Starts a new file, after mute_record_recover(). Logs a failure. */
bool mute_record_open(struct mute_record *record);
/* Leaves the file behind only if the next acceld needs its key. */
void mute_record_close(struct mute_record *record);

/* @fd is acceld's descriptor for the socket. A NULL @id removes its entry. */
bool mute_record_set(const struct mute_record *record, int fd, const struct socket_id *id);

#endif
