#include "shim/files/table.h"

struct file *_Atomic file_table[MAX_FDS] SPARSE;
_Atomic int table_end;
pid_t table_owner;

static int find_fd(const struct file *wanted)
{
	for_each_fd(fd, file, ~0u) {
		if (file == wanted)
			return fd;
	}
	return -1;
}

struct file *table_set(int fd, struct file *file)
{
	struct file *old;

	assert_holds(RANK_PROCESS);
	if ((unsigned)fd >= MAX_FDS || load_relaxed(&file_table[fd]) == file)
		return NULL;
	if (file && !file->fd_count++)
		store_relaxed(&file->fd, fd);
	if (file && fd >= load_relaxed(&table_end))
		store_relaxed(&table_end, fd + 1);
	old = atomic_exchange(&file_table[fd], file);
	if (!old)
		return NULL;
	old->closed_in_use |= load_relaxed(&old->refs) > 1;
	if (!--old->fd_count) {
		store_relaxed(&old->fd, -1);
		return old;
	}
	if (load_relaxed(&old->fd) == fd)
		store_relaxed(&old->fd, find_fd(old));
	return NULL;
}

void table_add(int fd, struct file *file, enum file_kind kind, void (*release)(struct file *file))
{
	struct file *stale;

	assert_holds(RANK_PROCESS);
	file->release = release;
	file->fd_count = 0;
	file->closed_in_use = false;
	file->leader = NULL;
	store_relaxed(&file->kept_fd, -1);
	store_relaxed(&file->kind, kind);
	store_release(&file->refs, 1);
	/* An entry is left over when its descriptor was closed past the hooks. */
	stale = table_set(fd, file);
	if (stale)
		file_put(stale);
}

/* The entries that a vfork child on this thread's stack has closed or overwritten. */
static _Thread_local struct {
	pid_t child;
	uint32_t count;
	struct fd_range {
		int first, last;
	} ranges[16];
} forgotten;

/* The next entry after @fd that a vfork child could pass on, or table_end. */
static int next_entry(int fd)
{
	while (++fd < load_relaxed(&table_end) && !file_peek(fd, FILE_COPYABLE))
		continue;
	return fd;
}

static void forget_in_child(int fd)
{
	pid_t child = (pid_t)sys(SYS_getpid);

	if (forgotten.child != child)
		forgotten.count = 0;
	forgotten.child = child;
	if (forgotten.count && next_entry(forgotten.ranges[forgotten.count - 1].last) == fd)
		forgotten.ranges[forgotten.count - 1].last = fd;
	else if (forgotten.count < ARRAY_SIZE(forgotten.ranges))
		forgotten.ranges[forgotten.count++] = (struct fd_range){ fd, fd };
}

bool fd_is_forgotten(int fd)
{
	for (uint32_t i = 0; i < forgotten.count; i++) {
		if (fd >= forgotten.ranges[i].first && fd <= forgotten.ranges[i].last)
			return forgotten.child == sys(SYS_getpid);
	}
	return false;
}

void fd_forget(int fd)
{
	struct file *old;

	if (!file_peek(fd, ~0u))
		return;
	if (in_vfork_child()) {
		if (file_peek(fd, FILE_COPYABLE))
			forget_in_child(fd);
		return;
	}
	call_enter();
	process_lock();
	old = table_set(fd, NULL);
	process_unlock();
	if (old)
		file_put(old);
	call_leave();
}

void table_replace(struct file *file, struct file *heir)
{
	assert_holds(RANK_PROCESS);
	while (file->fd_count) {
		if (table_set(load_relaxed(&file->fd), heir))
			atomic_fetch_sub(&file->refs, 1);
	}
}
