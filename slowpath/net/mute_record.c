#include "slowpath/net/mute_record.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/log.h"

/* The key is followed by a struct socket_id for each descriptor. Unused ones are zeros. */
#define KEY_BYTES ((off_t)sizeof(((struct history_key *)0)->bytes))

static uint32_t destroy_listed(int file, struct diag *diag)
{
	struct socket_id ids[256];
	uint32_t destroyed = 0;
	ssize_t length;

	while ((length = read(file, ids, sizeof(ids))) > 0) {
		for (size_t i = 0; i < (size_t)length / sizeof(*ids); i++)
			destroyed += ids[i].cookie && diag_destroy(diag, &ids[i]);
	}
	return destroyed;
}

void mute_record_recover(struct mute_record *record, const char *control_socket,
			 struct netns *netns)
{
	uint32_t destroyed = 0;
	struct stat status;
	int file;

	record->key = &netns->history_key;
	record->path = make_path("%s.muted", control_socket);
	file = open(record->path.text, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	if (file < 0)
		return;
	/* The folder may be one that others can write to. */
	if (!fstat(file, &status) && S_ISREG(status.st_mode) && status.st_uid == geteuid() &&
	    read(file, netns->history_key.bytes, KEY_BYTES) == KEY_BYTES) {
		netns->history_key.is_used = true;
		destroyed = destroy_listed(file, &netns->diag);
	}
	close(file);
	unlink(record->path.text);
	if (destroyed)
		log_line("ended %u connections that were in accel when the last acceld was killed",
			 destroyed);
}

bool mute_record_open(struct mute_record *record)
{
	int file = open(record->path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	record->fd = max_of(file, 0);
	return (record->fd && write(file, record->key->bytes, KEY_BYTES) == KEY_BYTES) ||
	       fail("cannot create %s: %s, so no connection is taken over from the "
		    "kernel; remove it, or choose another --socket",
		    record->path.text, strerror(errno));
}

void mute_record_close(struct mute_record *record)
{
	if (!record->fd)
		return;
	if (!record->key->is_used || ftruncate(record->fd, KEY_BYTES))
		unlink(record->path.text);
	close(record->fd);
	record->fd = 0;
}

bool mute_record_set(const struct mute_record *record, int fd, const struct socket_id *id)
{
	static const struct socket_id none;

	return pwrite(record->fd, id ?: &none, sizeof(none),
		      KEY_BYTES + fd * (off_t)sizeof(none)) == sizeof(none);
}
