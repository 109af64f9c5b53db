/* The write-back's direct I/O, which bypasses the page cache, on the disk that has /var/tmp. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "common/base/message.h"
#include "tests/unit/rig/test.h"
#include "wlog/files.h"
#include "wlog/wlog.h"

#define RING (16 * MIB)
#define LENGTH (20 * MIB)

static size_t direct_bytes;
static bool refuses_direct;

long raw_syscall(long number, long a, long b, long c, long d, long e, long f)
{
	bool direct = number == SYS_pwritev2 && fcntl((int)a, F_GETFL) & O_DIRECT;
	long result;

	if (number == SYS_fsync || number == SYS_fdatasync || (direct && refuses_direct))
		return direct ? -EINVAL : 0;
	result = syscall(number, a, b, c, d, e, f);
	direct_bytes += direct && result > 0 ? (size_t)result : 0;
	return result < 0 ? -errno : result;
}

static int sync_nothing(const void *bytes UNUSED, size_t length UNUSED)
{
	return 0;
}

static void fill_and_write_back(struct wlog *log, const uint8_t *bytes, uint64_t seed)
{
	for (size_t done = 0, length; done < LENGTH; done += length) {
		length = min_of(
			(size_t)1 + random_below(&seed, random_chance(&seed, 80) ? 300 : 300000),
			LENGTH - done);
		wlog_append(log, 0, &(struct wlog_part){ bytes + done, length, WLOG_INLINE }, 1);
		if (random_chance(&seed, 1) || wlog_waiting(log) > RING / 3)
			require(!wlog_write(log, log->head, UINT64_MAX) && !wlog_commit(log));
	}
	require(!wlog_write(log, log->head, UINT64_MAX) && !wlog_commit(log));
}

static void write_back_to_file(bool appending)
{
	static struct wlog log;
	uint8_t *bytes = sparse_alloc(2 * LENGTH);
	char path[] = "/var/tmp/accel-direct-XXXXXX";
	_Atomic int fd = mkstemp(path);
	uint64_t seed = 1 + appending;
	bool possible;

	for (size_t at = 0; at < LENGTH; at += sizeof(uint64_t))
		memcpy(bytes + at, &(uint64_t){ random_next(&seed) }, sizeof(uint64_t));
	log = (struct wlog){ .view = { sparse_alloc(sizeof(struct wlog_image) + RING), RING },
			     .medium.msync = sync_nothing,
			     .staging = sparse_alloc(WLOG_STAGING_BYTES) };
	direct_bytes = 0;
	require(!unlink(path) && !wlog_format(&log) && !wlog_enter(&log, &fd, appending));
	possible = log.files[0].direct;
	fill_and_write_back(&log, bytes, seed);
	assert_int_equal(file_read_at(fd, bytes + LENGTH, LENGTH, 0), LENGTH);
	require(lseek(fd, 0, SEEK_END) == LENGTH && !memcmp(bytes, bytes + LENGTH, LENGTH));
	close(fd);
	sparse_free(bytes, 2 * LENGTH);
	sparse_free(log.view.image, sizeof(struct wlog_image) + RING);
	sparse_free(log.staging, WLOG_STAGING_BYTES);
	if (!possible) {
		print_message("# this file system does not offer O_DIRECT\n");
		skip();
	}
}

TEST(long_stretches_go_past_the_cache)
{
	for (int appending = 0; appending < 2; appending++) {
		write_back_to_file(appending);
		require(direct_bytes > LENGTH / 10 * 8);
	}
}

TEST(a_refusal_leaves_them_to_the_cache)
{
	refuses_direct = true;
	write_back_to_file(true);
	refuses_direct = false;
	assert_int_equal(direct_bytes, 0);
}
