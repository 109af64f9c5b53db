#include "wlog/files.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/base/message.h"

#define FD_DIRECTORY "/proc/thread-self/fd/"

struct fd_path fd_path_of(int fd)
{
	struct fd_path path = { FD_DIRECTORY };
	char *end = path.text + strlen(FD_DIRECTORY);

	for (int rest = fd; rest > 9; rest /= 10)
		end++;
	do
		*end-- = (char)('0' + fd % 10);
	while (fd /= 10);
	return path;
}

bool file_takes_direct(int fd)
{
	struct statx status = { 0 };

	return !sys(SYS_statx, fd, "", AT_EMPTY_PATH, STATX_DIOALIGN, &status) &&
	       status.stx_mask & STATX_DIOALIGN && status.stx_dio_offset_align &&
	       max_of(status.stx_dio_offset_align, status.stx_dio_mem_align) <= PAGE_BYTES;
}

int file_open(int directory, const char *path, int flags, mode_t mode)
{
	long fd = sys(SYS_openat, directory, path, flags | O_CLOEXEC, mode), higher;

	if (fd < 0 || fd > STDERR_FILENO)
		return (int)fd;
	higher = sys(SYS_fcntl, fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	sys(SYS_close, fd);
	return (int)higher;
}

long file_path(int fd, char *path, size_t room)
{
	struct fd_path link = fd_path_of(fd);
	long length = sys(SYS_readlinkat, AT_FDCWD, link.text, path, room);

	if (length < 0 || (size_t)length >= room)
		return length < 0 ? length : -ENAMETOOLONG;
	path[length] = '\0';
	return length;
}

int file_identify(int fd, struct wlog_identity *identity)
{
	union {
		struct file_handle handle;
		uint8_t room[sizeof(struct file_handle) + MAX_HANDLE_SZ];
	} name = { .handle.handle_bytes = MAX_HANDLE_SZ };
	struct statx status = { 0 };
	long error = sys(SYS_statx, fd, "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &status);
	int mount;

	*identity = (struct wlog_identity){ .inode = status.stx_ino };
	if (status.stx_mask & STATX_BTIME)
		identity->birth =
			(uint64_t)status.stx_btime.tv_sec * 1000000000 + status.stx_btime.tv_nsec;
	/*
	 * A file handle includes the inode's generation, which tells a reused inode number apart.
	 */
	if (!sys(SYS_name_to_handle_at, fd, "", &name.handle, &mount, AT_EMPTY_PATH))
		identity->handle =
			wlog_checksum(name.room, sizeof(name.handle) + name.handle.handle_bytes, 0);
	return (int)error;
}

ssize_t file_read_at(int fd, void *to, size_t length, uint64_t offset)
{
	size_t done = 0;

	for (long got = 1; done < length && got; done += (size_t)got) {
		got = sys(SYS_pread64, fd, (char *)to + done, length - done, offset + done);
		if (got < 0)
			return got;
	}
	return (ssize_t)done;
}

int file_write_at(int fd, const void *from, size_t length, uint64_t offset)
{
	for (size_t done = 0; done < length;) {
		long put = sys(SYS_pwrite64, fd, (const char *)from + done, length - done,
			       offset + done);

		if (put <= 0)
			return put ? (int)put : -EIO;
		done += (size_t)put;
	}
	return 0;
}

int file_recent(int fd, uint64_t size, uint64_t seed, uint64_t *checksum)
{
	/*
	 * Static, since the program's stack may be small. Both write-back and recovery call this
	 * under a lock.
	 */
	static uint8_t bytes[WLOG_RECENT_BYTES] SPARSE;
	size_t length = min_of(size, sizeof(bytes));
	ssize_t got = file_read_at(fd, bytes, length, size - length);

	if (got < 0)
		return (int)got;
	*checksum = wlog_checksum(bytes, (size_t)got, seed);
	return 0;
}

int file_open_directory(char *path)
{
	char *name = strrchr(path, '/'), first;
	long fd;

	if (!name)
		return -ENOENT;
	first = name[1];
	name[1] = '\0';
	fd = sys(SYS_openat, AT_FDCWD, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	name[1] = first;
	return (int)fd;
}
