#include "shim/files/own.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

/* Higher numbers would only make the kernel's table, which every fork copies, longer. */
#define USUAL_LIMIT 1024
#define ROOM 64

static struct own_fd reserve;

static int copy_high(int fd)
{
	struct rlimit limit = { USUAL_LIMIT, USUAL_LIMIT };
	long top, copy = -EMFILE;

	sys(SYS_prlimit64, 0, RLIMIT_NOFILE, NULL, &limit);
	top = (long)min_of(limit.rlim_cur, (rlim_t)USUAL_LIMIT);
	for (long room = min_of(top / 4 + 1, ROOM); copy < 0 && room < 2 * top; room *= 2)
		copy = sys(SYS_fcntl, fd, F_DUPFD_CLOEXEC, max_of(top - room, STDERR_FILENO + 1));
	if (copy < MAX_FDS)
		return (int)copy;
	sys(SYS_close, copy);
	return -EMFILE;
}

static void release_nothing(struct file *file UNUSED)
{
}

void own_adopt_in_place(struct own_fd *own, int fd)
{
	if (fd < MAX_FDS)
		table_add(fd, &own->file, FILE_OWN, release_nothing);
}

static bool own_copy(struct own_fd *own, int fd)
{
	int copy = copy_high(fd);

	if (copy >= 0)
		table_add(copy, &own->file, FILE_OWN, release_nothing);
	return copy >= 0;
}

bool own_adopt(struct own_fd *own, int fd)
{
	bool copied = own_copy(own, fd);

	sys(SYS_close, fd);
	return copied;
}

bool own_replace(struct own_fd *own, int fd)
{
	if (own_fd(own) >= 0 && sys(SYS_dup3, fd, own_fd(own), O_CLOEXEC) >= 0)
		return !sys(SYS_close, fd);
	/* The program may have lowered its limit below that number. */
	own_close(own);
	return own_adopt(own, fd);
}

void own_close(struct own_fd *own)
{
	int fd = own_fd(own);

	if (fd < 0)
		return;
	file_put(table_set(fd, NULL));
	sys(SYS_close, fd);
}

void own_keep_reserve(int fd)
{
	if (own_fd(&reserve) < 0 && !in_vfork_child())
		own_copy(&reserve, fd);
}

void own_spend_reserve(void)
{
	long probe = sys(SYS_fcntl, own_fd(&reserve), F_DUPFD_CLOEXEC, STDERR_FILENO + 1);

	if (probe >= 0)
		sys(SYS_close, probe);
	else if (!in_vfork_child())
		own_close(&reserve);
}

bool own_step_aside(int fd)
{
	struct file *file = file_peek(fd, FILE_OWN), *stale;
	int copy = copy_high(fd);

	if (copy < 0)
		return false;
	stale = table_set(copy, file);
	if (stale)
		file_put(stale);
	/* The file has two descriptors by now, so this returns none. */
	return !table_set(fd, NULL) && !sys(SYS_close, fd);
}
