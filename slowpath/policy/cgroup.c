#include "slowpath/policy/cgroup.h"

#include <errno.h>
#include <linux/bpf.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/base/log.h"
#include "slowpath/policy/cgroup_paths.h"

#define RECENT_COMPLAINTS 64

/*
 * The most cgroups of one program. Each costs a descriptor and slows every check, and a user with a
 * delegated subtree can make any number.
 */
#define MOST_CGROUPS 32u

struct cgroup {
	int fd;
	ino_t id;
	bool ours; /* acceld is in it too */
	enum filters found;
	char name[128]; /* for the log */
};

/* The hooks that accel would bypass. Those for socket() and bind() run on the real socket. */
static const enum bpf_attach_type hooks[] = {
	BPF_CGROUP_INET_INGRESS,  BPF_CGROUP_INET_EGRESS, BPF_CGROUP_INET4_CONNECT,
	BPF_CGROUP_INET6_CONNECT, BPF_CGROUP_SOCK_OPS,
};

/*
 * Whether this cgroup and error have not been logged lately. Otherwise short-lived programs would
 * repeat a line without end.
 */
static bool is_new_complaint(const char *name, int error)
{
	static uint64_t recent[RECENT_COMPLAINTS], count;
	uint64_t hash = (uint64_t)error + 1;

	while (*name)
		hash = hash * 1099511628211u + (uint8_t)*name++;
	for (size_t i = 0; i < ARRAY_SIZE(recent); i++) {
		if (recent[i] == hash)
			return false;
	}
	recent[count++ % ARRAY_SIZE(recent)] = hash;
	return true;
}

static const char *remedy_for(int error)
{
	switch (error) {
	case EPERM:
	case ENOSYS:
		return "give acceld the bpf system call, and CAP_NET_ADMIN outside any user "
		       "namespace";
	case ENODEV:
		return "mount the host's cgroup2 hierarchy where acceld runs";
	case ESRCH:
	case ENOENT:
	case EACCES:
		return "let acceld see the program in /proc, and its cgroup";
	default:
		return "acceld will try again";
	}
}

/*
 * What to assume of a cgroup whose filters cannot be read. Inside a container they can never be
 * read. But a cgroup that holds acceld (@ours) has been given raw access to the network, which such
 * filters do not confine, so accel bypasses nothing there.
 */
static enum filters unreadable(const char *name, bool ours, int error)
{
	if (ours && (error == EPERM || error == ENOSYS || error == ENODEV))
		return FILTERS_NONE;
	if (is_new_complaint(name, error))
		log_line(
			"cannot read the network filters of cgroup %s: %s, so its connections stay "
			"with the kernel unless allow-in or allow-out lists them; %s",
			name, error == ENODEV ? "it is not mounted here" : strerror(error),
			remedy_for(error));
	return FILTERS_UNKNOWN;
}

/* Returns how many BPF programs apply at @hook, those of ancestor cgroups included, or -errno. */
static int count_programs(int fd, enum bpf_attach_type hook)
{
	union bpf_attr request;

	memset(&request, 0, sizeof(request));
	request.query.target_fd = (uint32_t)fd;
	request.query.attach_type = hook;
	request.query.query_flags = BPF_F_QUERY_EFFECTIVE;
	if (!syscall(SYS_bpf, BPF_PROG_QUERY, &request, sizeof(request)))
		return (int)request.query.prog_cnt;
	/* This kernel has no such hook. */
	return errno == EINVAL ? 0 : -errno;
}

/* Updates cgroup->found. Returns false if the cgroup can be dropped from the list. */
static bool check_cgroup(struct cgroup *cgroup)
{
	int result = 0;

	for (size_t i = 0; !result && i < ARRAY_SIZE(hooks); i++)
		result = count_programs(cgroup->fd, hooks[i]);
	/* The cgroup has been removed. Its sockets keep the filters that they had. */
	if (result == -ENOENT)
		return cgroup->found != FILTERS_NONE;
	if (result > 0 && cgroup->found != FILTERS_PRESENT && is_new_complaint(cgroup->name, 0))
		log_line("cgroup %s has network filters, so its connections stay with the kernel "
			 "unless they are listed; list them with allow-in and allow-out",
			 cgroup->name);
	cgroup->found = result < 0 ? unreadable(cgroup->name, cgroup->ours, -result)
			: result   ? FILTERS_PRESENT
				   : FILTERS_NONE;
	return true;
}

static bool is_ours(const struct path *path)
{
	struct path own;

	return !cgroup_path_of(getpid(), &own) && !strcmp(own.text, path->text);
}

/* Takes over @fd. Returns 0 or -errno. */
static int add(struct cgroups *cgroups, int fd, const struct path *path)
{
	struct cgroup *list;
	struct stat status;
	int result = fstat(fd, &status) ? -errno : 0;
	bool known = false;

	for (uint32_t i = 0; !result && i < cgroups->count; i++)
		known |= cgroups->list[i].id == status.st_ino;
	if (!result && !known && cgroups->count == MOST_CGROUPS)
		result = -EMFILE;
	if (result || known) {
		close(fd);
		return result;
	}
	list = reallocarray(cgroups->list, cgroups->count + 1, sizeof(*list));
	if (!list) {
		close(fd);
		return -ENOMEM;
	}
	cgroups->list = list;
	list += cgroups->count++;
	*list = (struct cgroup){ .fd = fd, .id = status.st_ino, .ours = is_ours(path) };
	snprintf(list->name, sizeof(list->name), "%.127s", path->text);
	cgroups->checked_at = 0;
	return 0;
}

static bool has_ended(pid_t pid)
{
	return pid > 0 && kill(pid, 0) && errno == ESRCH;
}

/* Adds the cgroup of @pid. Returns false if that fails and the process may have filters. */
static bool resolve(struct cgroups *cgroups, pid_t pid)
{
	struct path path;
	int result = cgroup_path_of(pid, &path), fd;

	if (result) {
		/*
		 * A process that was killed during its request says nothing about the rest of the
		 * program.
		 */
		if (cgroups->any_resolved && has_ended(pid))
			return true;
		return unreadable("(unknown)", false, -result) == FILTERS_NONE;
	}
	if (!path.text[0])
		return true;
	fd = cgroup_open(&path);
	result = fd < 0 ? fd : add(cgroups, fd, &path);
	return !result || unreadable(path.text, is_ours(&path), -result) == FILTERS_NONE;
}

/*
 * Each unresolved process is remembered: finding another's cgroup says nothing about its own, and
 * its listener may still be open.
 */
void cgroups_follow(struct cgroups *cgroups, pid_t pid)
{
	bool resolved = resolve(cgroups, pid);
	uint32_t kept = 0;

	for (uint32_t i = 0; i < cgroups->unresolved_count; i++) {
		if (cgroups->unresolved[i] != pid &&
		    (resolved || !has_ended(cgroups->unresolved[i])))
			cgroups->unresolved[kept++] = cgroups->unresolved[i];
	}
	cgroups->unresolved_count = kept;
	if (resolved)
		cgroups->any_resolved = true;
	else if (kept < MOST_UNRESOLVED)
		cgroups->unresolved[cgroups->unresolved_count++] = pid;
	else
		cgroups->has_lost_track = true;
}

int cgroups_find(const struct cgroups *cgroups, uint64_t *id)
{
	for (uint32_t i = cgroups->count; i--;) {
		if (*id && cgroups->list[i].id != *id)
			continue;
		*id = cgroups->list[i].id;
		return cgroups->list[i].fd;
	}
	return -1;
}

int cgroups_follow_id(struct cgroups *cgroups, uint64_t id)
{
	int fd = id ? cgroups_find(cgroups, &id) : -1;
	struct path path;

	if (fd >= 0 || !id || !cgroup_path_with_id(id, &path))
		return fd;
	fd = cgroup_open(&path);
	return fd < 0 || add(cgroups, fd, &path) ? -1 : cgroups_find(cgroups, &id);
}

static void check_all(struct cgroups *cgroups)
{
	uint32_t kept = 0;

	while (cgroups->unresolved_count &&
	       resolve(cgroups, cgroups->unresolved[cgroups->unresolved_count - 1])) {
		cgroups->unresolved_count--;
		cgroups->any_resolved = true;
	}
	cgroups->found = FILTERS_NONE;
	for (uint32_t i = 0; i < cgroups->count; i++) {
		struct cgroup *cgroup = &cgroups->list[i];

		if (check_cgroup(cgroup)) {
			cgroups->found = max_of(cgroups->found, cgroup->found);
			cgroups->list[kept++] = *cgroup;
		} else {
			close(cgroup->fd);
		}
	}
	cgroups->count = kept;
}

enum filters cgroups_now(struct cgroups *cgroups)
{
	uint64_t now = clock_now();

	if (now - cgroups->checked_at >= FILTERS_LAG) {
		check_all(cgroups);
		cgroups->checked_at = now;
	}
	if (cgroups->unresolved_count || cgroups->has_lost_track)
		return max_of(cgroups->found, (enum filters)FILTERS_UNKNOWN);
	return cgroups->found;
}

void cgroups_free(struct cgroups *cgroups)
{
	while (cgroups->count)
		close(cgroups->list[--cgroups->count].fd);
	free(cgroups->list);
	*cgroups = (struct cgroups){ 0 };
}
