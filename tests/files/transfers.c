/* Calls that read, write and sync. */
#include "world.h"

#include <limits.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

enum {
	PARTS = 3,
	PAGE = 4096
};

ssize_t __read_chk(int fd, void *bytes, size_t size, size_t room);
ssize_t __pread_chk(int fd, void *bytes, size_t size, off_t offset, size_t room);

static void split(struct iovec parts[PARTS], char *bytes, size_t size)
{
	size_t first = pick(size + 1), second = pick(size - first + 1);

	parts[0] = (struct iovec){ bytes, first };
	parts[1] = (struct iovec){ bytes + first, second };
	parts[2] = (struct iovec){ bytes + first + second, size - first - second };
}

static long write_somehow(int fd, char *bytes, size_t size, uint32_t how)
{
	struct iovec parts[PARTS];

	split(parts, bytes, size);
	switch (how) {
	case 0:
		return writev(fd, parts, PARTS);
	case 1:
		return pwritev2(fd, parts, PARTS, -1, ONE_OF(0, RWF_APPEND, RWF_DSYNC, RWF_SYNC));
	case 2:
		return syscall(SYS_write, fd, bytes, size);
	case 3:
		return syscall(SYS_writev, fd, parts, PARTS);
	default:
		return write(fd, bytes, size);
	}
}

static long write_at(int fd, size_t size, off_t offset)
{
	char *bytes = any_bytes();
	struct iovec parts[PARTS];

	split(parts, bytes, size);
	switch (variant(7)) {
	case 0:
		return pwrite(fd, bytes, size, offset);
	case 1:
		return pwrite64(fd, bytes, size, offset);
	case 2:
		return pwritev(fd, parts, PARTS, offset);
	case 3:
		return pwritev64(fd, parts, PARTS, offset);
	case 4:
		return pwritev64v2(fd, parts, PARTS, offset, ONE_OF(0, RWF_APPEND, RWF_DSYNC));
	case 5:
		return syscall(SYS_pwritev, fd, parts, PARTS, offset, 0);
	default:
		return syscall(SYS_pwrite64, fd, bytes, size, offset);
	}
}

/* Makes some appends, often enough for a file that has left the write log to be logged again. */
long append_some(int fd)
{
	uint32_t how = pick(6);
	long total = 0;

	for (long left = ONE_OF(1, 3, 20, 20); left > 0; left--) {
		long count = write_somehow(fd, any_bytes(), left > 1 ? pick(200) : any_size(), how);

		if (count < 0)
			return count;
		total += count;
	}
	return total;
}

CALL(write_another, 6)
{
	return write_somehow(*any_slot(), any_bytes(), any_size(), variant(5));
}

CALL(write_anywhere, 4)
{
	return write_at(*slot, any_size(), any_offset());
}

CALL(write_at_the_end, 4)
{
	struct stat status;

	if (fstat(*slot, &status))
		return -1;
	off_t end = status.st_size;

	for (int i = 0; i < 3; i++)
		end += show(write_at(*slot, any_size(), end));
	return write_at(*slot, any_size(), end + ONE_OF(0, 0, -1, 1));
}

/* Under elision the bytes go by reference, and must not change with the buffer. */
CALL(relay, 4)
{
	static char *block;
	size_t size = 40000 + pick(MOST_BYTES - 40000);
	int source = memfd_create("source", 0);

	if (!block)
		block = mmap(NULL, MOST_BYTES + PAGE, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char *bytes = block + ONE_OF(0, 16, 1001);

	show(write(source, any_bytes(), MOST_BYTES));
	show(pread(source, bytes, size, 0));
	if (pick(2))
		bytes[pick(size)]++;
	long count = write_somehow(*slot, bytes, size, variant(5));

	show(count);
	if (pick(2))
		memset(bytes, 0, size);
	else
		show(pread(source, bytes, size, 7));
	return close(source);
}

/* The shim recognises no bad pointer but NULL. */
CALL(write_wrongly, 5)
{
	struct iovec good = { any_bytes(), 10 }, bad = { NULL, 10 }, huge = { buffer, SIZE_MAX };
	struct iovec *volatile none = NULL;
	volatile int count = ONE_OF(-1, 0, IOV_MAX + 1);

	switch (variant(9)) {
	case 0:
		return write(*slot, none, ONE_OF(0, 1, PAGE));
	case 1:
		return write_at(*slot, 0, ONE_OF(0, -1));
	case 2:
		show(pwrite(*slot, buffer, ONE_OF(-1, LONG_MIN), 0));
		show(syscall(SYS_pwrite64, *slot, buffer, SIZE_MAX, 0L));
		return write(*slot, buffer, ONE_OF(-1, LONG_MIN));
	case 3:
		return writev(*slot, pick(2) ? &bad : &huge, 1);
	case 4:
		return writev(*slot, none, 1);
	case 5:
		return writev(*slot, &good, count);
	case 6:
		return pwrite(*slot, good.iov_base, good.iov_len, ONE_OF(-1, -2, LONG_MAX));
	case 7:
		return pwritev2(*slot, &good, 1, -2, 0);
	default:
		return pwritev2(*slot, &good, 1, -1, 1 << 30);
	}
}

static long read_somehow(int fd, size_t size, off_t offset)
{
	struct iovec parts[PARTS];

	split(parts, buffer, size);
	switch (variant(12)) {
	case 0:
		return read(fd, buffer, size);
	case 1:
		return readv(fd, parts, PARTS);
	case 2:
		return __read_chk(fd, buffer, size, sizeof(buffer));
	case 3:
		return syscall(SYS_read, fd, buffer, size);
	case 4:
		return syscall(SYS_readv, fd, parts, PARTS);
	case 5:
		return pread(fd, buffer, size, offset);
	case 6:
		return pread64(fd, buffer, size, offset);
	case 7:
		return __pread_chk(fd, buffer, size, offset, sizeof(buffer));
	case 8:
		return preadv(fd, parts, PARTS, offset);
	case 9:
		return preadv2(fd, parts, PARTS, pick(2) ? offset : -1, 0);
	case 10:
		return syscall(SYS_preadv, fd, parts, PARTS, offset, 0);
	default:
		return syscall(SYS_pread64, fd, buffer, size, offset);
	}
}

CALL(read_some, 12)
{
	int fd = pick(2) ? *slot : *any_slot();

	return show_bytes(buffer, read_somehow(fd, ONE_OF(100, MOST_BYTES), any_offset()));
}

CALL(read_by_name, 4)
{
	show_file(any_name(), false);
	return 0;
}

CALL(synchronize, 6)
{
	switch (variant(5)) {
	case 0:
		return fsync(*slot);
	case 1:
		return fdatasync(*slot);
	case 2:
		return syscall(ONE_OF(SYS_fsync, SYS_fdatasync), *slot);
	case 3:
		return sync_file_range(*slot, 0, 0, SYNC_FILE_RANGE_WRITE);
	default:
		return posix_fadvise(*slot, 0, 0, POSIX_FADV_DONTNEED);
	}
}

static long copy_somehow(int from, off_t *offset, int to)
{
	size_t size = ONE_OF(100, 30000);

	switch (variant(5)) {
	case 0:
		return sendfile(to, from, offset, size);
	case 1:
		return syscall(SYS_sendfile, to, from, offset, size);
	case 2:
		return copy_file_range(from, offset, to, NULL, size, 0);
	case 3:
		return syscall(SYS_copy_file_range, from, offset, to, NULL, size, 0);
	default: {
		int ends[2];

		if (pipe2(ends, O_NONBLOCK))
			return -1;
		if (show(splice(from, offset, ends[1], NULL, size, 0)) > 0)
			show(splice(ends[0], NULL, to, NULL, size, 0));
		close(ends[0]);
		return close(ends[1]);
	}
	}
}

CALL(copy_out, 4)
{
	int copy = open("copy", O_RDWR | O_CREAT | O_TRUNC, 0600);
	off_t offset = any_offset();

	show(copy_somehow(*slot, pick(4) ? &offset : NULL, copy));
	show_file("copy", false);
	return close(copy);
}

CALL(copy_in, 3)
{
	int source = open("copy", O_RDWR | O_CREAT | O_TRUNC, 0600);
	off_t offset = 0;

	show(write(source, any_bytes(), any_size()));
	show(copy_somehow(source, &offset, *slot));
	return close(source);
}
