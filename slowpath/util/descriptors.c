#include "slowpath/util/descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

void fill_standard_descriptors(void)
{
	int fd;

	do
		fd = open("/dev/null", O_RDWR);
	while (fd >= 0 && fd <= STDERR_FILENO);
	if (fd >= 0)
		close(fd);
}

/* The low number by which a descriptor reaches a child. */
static int child_fd = -1;
/* A bit for each other low number that still holds only a copy of standard input. */
static uint64_t unused_low_fds;

bool reserve_low_descriptors(void)
{
	int fd;

	while ((fd = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)) >= 0 && fd < LOW_DESCRIPTORS) {
		unused_low_fds |= child_fd < 0 ? 0 : bit_of((uint32_t)child_fd);
		child_fd = fd;
	}
	if (fd >= 0)
		close(fd);
	errno = EMFILE;
	return fd >= 0 && child_fd >= 0;
}

int move_to_low_descriptor(int fd)
{
	int low = fd >= 0 && unused_low_fds ? dup3(fd, __builtin_ctzll(unused_low_fds), O_CLOEXEC)
					    : -1;

	if (low < 0)
		return fd;
	unused_low_fds &= unused_low_fds - 1;
	close(fd);
	return low;
}

pid_t fork_with_descriptor(int *fd)
{
	pid_t child;

	if (dup3(*fd, child_fd, O_CLOEXEC) < 0)
		return -1;
	child = (pid_t)syscall(SYS_clone, CLONE_FILES | CLONE_VFORK | SIGCHLD, 0, 0, 0, 0);
	if (child) {
		dup3(STDIN_FILENO, child_fd, O_CLOEXEC);
		return child;
	}
	/* Unshares the table without ever copying the descriptors in this range. */
	if (close_range(LOW_DESCRIPTORS, ~0u, CLOSE_RANGE_UNSHARE))
		_exit(EXIT_FAILURE);
	*fd = child_fd;
	return 0;
}

uint32_t raise_descriptor_limit(void)
{
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_NOFILE, &limit);
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
	return (uint32_t)min_of(limit.rlim_cur, (rlim_t)INT32_MAX);
}
