#include "slowpath/policy/cgroup_paths.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#define SEARCH_INTERVAL SECOND

/*
 * A search by id gives up after this many files, which is several thousand cgroups. After one that
 * failed, or was long, the next must wait for ten times as long as it took.
 */
#define LONGEST_WALK 400000u
#define LONG_WALK 40000u

/* Copies the rest of the first line that begins with @start, if any. Returns 0 or -errno. */
static int read_field(const char *name, const char *start, struct path *value)
{
	FILE *file = fopen(name, "re");
	size_t size = 0, skip = strlen(start);
	char *line = NULL;
	int result;

	value->text[0] = '\0';
	if (!file)
		return -errno;
	while (!value->text[0] && getline(&line, &size, file) > 0) {
		if (!strncmp(line, start, skip))
			snprintf(value->text, sizeof(value->text), "%.*s",
				 (int)strcspn(line + skip, "\n"), line + skip);
	}
	result = value->text[0] || feof(file) ? 0 : -errno;
	free(line);
	fclose(file);
	return result;
}

/*
 * Translates @pid to its number in /proc. That may be the /proc of an outer PID namespace, where
 * the same number is another process.
 */
static int number_in_proc(pid_t pid)
{
	static int same_numbers = -1;
	struct path field;
	int fd, result;

	if (same_numbers < 0 && !read_field("/proc/self/status", "NSpid:\t", &field))
		same_numbers = !strchr(field.text, '\t');
	if (same_numbers > 0)
		return pid;
	fd = (int)syscall(SYS_pidfd_open, pid, 0);
	if (fd < 0)
		return -errno;
	result = read_field(PATH("/proc/self/fdinfo/%d", fd), "Pid:\t", &field);
	close(fd);
	return result ?: (int)max_of(strtol(field.text, NULL, 10), 0) ?: -ESRCH;
}

int cgroup_path_of(pid_t pid, struct path *path)
{
	int number = pid > 0 ? number_in_proc(pid) : -ESRCH;

	return number < 0 ? number : read_field(PATH("/proc/%d/cgroup", number), "0::", path);
}

/*
 * Opens the mount that a line of mountinfo describes, if it is cgroup2 at the root of acceld's
 * cgroup namespace. The paths that acceld reads fit no other.
 */
static int open_mount(const char *process, const char *line)
{
	char root[2 + 1], place[255 + 1];
	struct statfs kind;
	int fd;

	if (!strstr(line, " - cgroup2 ") ||
	    sscanf(line, "%*s %*s %*s %2s %255s", root, place) != 2 || strcmp(root, "/") != 0)
		return -1;
	fd = open(PATH("%s/root%s", process, place), O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (fd >= 0 && (fstatfs(fd, &kind) || kind.f_type != CGROUP2_SUPER_MAGIC)) {
		close(fd);
		return -1;
	}
	return fd;
}

static int open_mount_of(const char *process)
{
	FILE *mounts = fopen(PATH("%s/mountinfo", process), "re");
	char *line = NULL;
	size_t size = 0;
	int fd = -1;

	if (!mounts)
		return -1;
	while (fd < 0 && getline(&line, &size, mounts) > 0)
		fd = open_mount(process, line);
	free(line);
	fclose(mounts);
	return fd;
}

/*
 * Returns a descriptor for the cgroup2 hierarchy, or -1. `ip netns exec` hides the mount, but the
 * parent process or init still has it. acceld does not mount the hierarchy itself, since that would
 * reset its options for the whole machine.
 */
static int hierarchy(void)
{
	static uint64_t search_at;
	static int fd = -1;

	if (fd >= 0 || clock_now() < search_at)
		return fd;
	search_at = clock_now() + SEARCH_INTERVAL;
	fd = open_mount_of("/proc/self");
	if (fd < 0)
		fd = open_mount_of(PATH("/proc/%d", getppid()));
	if (fd < 0)
		fd = open_mount_of("/proc/1");
	return fd;
}

int cgroup_open(const struct path *path)
{
	const char *text = path->text;
	int top = hierarchy(), fd;

	/* A path that begins with /.. lies outside acceld's cgroup namespace. */
	if (top < 0 || (!strncmp(text, "/..", 3) && (!text[3] || text[3] == '/')))
		return -ENODEV;
	fd = openat(top, text[1] ? text + 1 : ".", O_PATH | O_DIRECTORY | O_CLOEXEC);
	return fd < 0 ? -errno : fd;
}

/* open_by_handle_at() would need no search, but it needs a capability that acceld may lack. */
bool cgroup_path_with_id(uint64_t id, struct path *path)
{
	static uint64_t walk_at;
	const uint64_t start = clock_now();
	struct path top = make_path("/proc/self/fd/%d/.", hierarchy());
	FTS *walk = start < walk_at ? NULL
				    : fts_open((char *[]){ top.text, NULL },
					       FTS_PHYSICAL | FTS_NOCHDIR | FTS_NOSTAT, NULL);
	const FTSENT *entry;
	bool found = false;
	uint32_t files = 0;

	if (!walk)
		return false;
	while (!found && files++ < LONGEST_WALK && (entry = fts_read(walk))) {
		found = entry->fts_info == FTS_D && entry->fts_ino == id;
		if (found)
			*path = make_path(
				"%s", entry->fts_level ? entry->fts_path + strlen(top.text) : "/");
	}
	fts_close(walk);
	walk_at = found && files < LONG_WALK ? 0 : start + 10 * (clock_now() - start);
	return found;
}
