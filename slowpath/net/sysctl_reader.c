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

#include "slowpath/util/host.h"

static const struct sysctl_file {
	const char *directory, *name;
	size_t offset, size; /* in struct sysctls */
} files[] = {
#define X(field, directory, file, ...) \
	{ directory, file, offsetof(struct sysctls, field), sizeof(((struct sysctls *)0)->field) },
	SYSCTLS(X)
#undef X
};

/* Kept open, so that a reading needs neither a path lookup nor a free descriptor. */
static int descriptors[ARRAY_SIZE(files)];
static int writes = -1;
static uint64_t read_at;

/* The numbers keep their values if the file is missing or unreadable. */
static void read_numbers(int fd, uint32_t *numbers, size_t count)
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
}

static void read_all(struct stack *stack)
{
	for (size_t i = 0; i < ARRAY_SIZE(files); i++)
		read_numbers(descriptors[i],
			     (uint32_t *)((char *)&stack->sysctls + files[i].offset),
			     files[i].size / sizeof(uint32_t));
	read_at = stack->now;
}

static bool any_was_written(void)
{
	_Alignas(struct inotify_event) char events[1024];
	bool any = false;

	while (writes >= 0 && read(writes, events, sizeof(events)) > 0)
		any = true;
	return any;
}

void sysctl_reader_refresh(struct stack *stack, uint64_t max_age)
{
	if (any_was_written() || stack->now - read_at >= max_age)
		read_all(stack);
}

void sysctl_reader_init(struct stack *stack, const char *interface)
{
	writes = move_to_low_descriptor(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		const char *directory = files[i].directory;
		int fixed = (int)strcspn(directory, "%");
		char path[PATH_MAX];

		snprintf(path, sizeof(path), "/proc/sys/net/%.*s%s/%s", fixed, directory,
			 directory[fixed] ? interface ?: "lo" : "", files[i].name);
		descriptors[i] = move_to_low_descriptor(open(path, O_RDONLY | O_CLOEXEC));
		inotify_add_watch(writes, path, IN_MODIFY);
	}
	read_all(stack);
}
