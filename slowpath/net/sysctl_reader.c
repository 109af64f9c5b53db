/*
 * The kernel announces no change of a sysctl, and reading them all takes too long to do for each
 * connection. So they are read again when they are about to be used, if either
 *  - inotify has seen a write. It sees only those made through the same mount of procfs as ours,
 *    and systemd and containers give acceld a mount of its own; or
 *  - the copy is older than the caller allows.
 * The inotify descriptor is not in the event loop, and no timer runs, so this never wakes acceld.
 */
#include "slowpath/net/sysctl_reader.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "slowpath/net/netdev.h"
#include "slowpath/util/descriptors.h"

static const struct sysctl_file {
	const char *directory, *name;
	size_t offset, size; /* in struct sysctls */
} files[] = {
#define X(field, directory, file, ...) \
	{ directory, file, offsetof(struct sysctls, field), sizeof(((struct sysctls *)0)->field) },
	SYSCTLS(X)
#undef X
};

/* The numbers keep their values if the file is missing or unreadable, and this returns false. */
static bool read_numbers(int fd, uint32_t *numbers, size_t count)
{
	char text[64], *next = text;
	ssize_t length = fd < 0 ? -1 : pread(fd, text, sizeof(text) - 1, 0);

	text[max_of(length, 0)] = '\0';
	for (size_t i = 0; i < count; i++) {
		const char *start = next;
		long long number = strtoll(start, &next, 10);

		if (next != start)
			numbers[i] = (uint32_t)clamp(number, 0, UINT32_MAX);
	}
	return length > 0;
}

static int open_watched(struct sysctl_reader *reader, const char *directory, const char *name)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "/proc/sys/net/%s/%s", directory, name);
	inotify_add_watch(reader->inotify, path, IN_MODIFY);
	return open(path, O_RDONLY | O_CLOEXEC);
}

/* An interface's file goes stale when it is renamed or made anew, and is then opened again. */
static void read_hop_limit(struct netdev *netdev, uint32_t place)
{
	uint32_t *limit = &netdev->stack->hop_limits[place];
	int *fd = &netdev->sysctls.hop_limits[place];
	char directory[sizeof("ipv6/conf/") + IFNAMSIZ];

	if (read_numbers(*fd, limit, 1))
		return;
	if (*fd >= 0)
		close(*fd);
	snprintf(directory, sizeof(directory), "ipv6/conf/%s", netdev->interfaces[place].link.name);
	*fd = open_watched(&netdev->sysctls, directory, "hop_limit");
	read_numbers(*fd, limit, 1);
}

static void read_all(struct sysctl_reader *reader)
{
	struct netdev *netdev = container_of(reader, struct netdev, sysctls);

	for (uint32_t place = 0; place < netdev->interface_count; place++)
		read_hop_limit(netdev, place);
	for (size_t i = 0; i < ARRAY_SIZE(files); i++)
		read_numbers(reader->descriptors[i],
			     (uint32_t *)((char *)&reader->stack->sysctls + files[i].offset),
			     files[i].size / sizeof(uint32_t));
	reader->read_at = reader->stack->now;
}

static bool any_was_written(const struct sysctl_reader *reader)
{
	_Alignas(struct inotify_event) char events[1024];
	bool any = false;

	while (reader->inotify >= 0 && read(reader->inotify, events, sizeof(events)) > 0)
		any = true;
	return any;
}

void sysctl_reader_refresh(struct sysctl_reader *reader, uint64_t max_age)
{
	if (any_was_written(reader) || reader->stack->now - reader->read_at >= max_age)
		read_all(reader);
}

void sysctl_reader_init(struct netdev *netdev)
{
	struct sysctl_reader *reader = &netdev->sysctls;

	reader->stack = netdev->stack;
	reader->inotify = move_to_low_descriptor(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
	for (size_t i = 0; i < ARRAY_SIZE(files); i++)
		reader->descriptors[i] = move_to_low_descriptor(
			open_watched(reader, files[i].directory, files[i].name));
	for (uint32_t place = 0; place < MAX_INTERFACES; place++)
		reader->hop_limits[place] = -1;
	read_all(reader);
}
