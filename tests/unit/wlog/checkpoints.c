/* Each checkpoint that is stored must be one that a recovery could begin with. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/message.h"
#include "tests/unit/rig/test.h"
#include "wlog/wlog.h"

#define RING MIB
#define LENGTH 100u

static struct wlog the_log;
static unsigned stored;

long raw_syscall(long number, long a, long b, long c, long d, long e, long f)
{
	long result = syscall(number, a, b, c, d, e, f);

	return result < 0 ? -errno : result;
}

/* With the file's new size and the old tail, the one record would be replayed after itself. */
static int inspect(const void *bytes, size_t length UNUSED)
{
	const struct wlog_checkpoint *checkpoint = &the_log.view.image->copies[0].checkpoint;

	if (bytes == checkpoint) {
		assert_int_equal(checkpoint->files[0].size, checkpoint->tail.position ? LENGTH : 0);
		stored++;
	}
	return 0;
}

TEST(size_and_tail_move_together_when_a_rename_follows_a_failed_msync)
{
	static const uint8_t bytes[LENGTH];
	char path[] = "/tmp/accel-checkpoints-XXXXXX", moved[sizeof(path) + 1];
	_Atomic int fd = mkstemp(path);
	int error;

	snprintf(moved, sizeof(moved), "%s~", path);
	the_log = (struct wlog){ .view = { sparse_alloc(sizeof(struct wlog_image) + RING), RING },
				 .medium.msync = inspect };
	require(!wlog_format(&the_log) && !wlog_enter(&the_log, &fd, true));
	wlog_append(&the_log, 0, &(struct wlog_part){ bytes, LENGTH, WLOG_INLINE }, 1);
	the_log.unreliable = true;
	stored = 0;

	error = rename(path, moved) ?: wlog_show(&the_log, the_log.head) ?: wlog_commit(&the_log);

	unlink(moved);
	close(fd);
	sparse_free(the_log.view.image, sizeof(struct wlog_image) + RING);
	assert_int_equal(error, 0);
	assert_int_equal(stored, 2);
}
