#include "shim/files/held.h"

#include "shim/runtime/memory.h"

/*
 * How long a close waits for held_unpin(). A thread that takes longer is blocked inside its system
 * call, where the kernel itself holds the file.
 */
#define LONGEST_PIN (200 * MILLISECOND)

/* A file that the program has closed, and that a call in progress still uses. */
struct kept_file {
	struct own_fd copy;
	struct file *file;
	void (*release)(struct file *file); /* the file's own, which release_kept() replaces */
	struct kept_file *next;
};

static struct slab kept_slab = { .size = sizeof(struct kept_file) };
static struct kept_file *kept_files;

static void drop_kept(struct kept_file **link)
{
	struct kept_file *kept = *link;

	*link = kept->next;
	own_close(&kept->copy);
	slab_return(&kept_slab, kept);
}

static void release_kept(struct file *file)
{
	struct kept_file **link = &kept_files;

	process_lock();
	while ((*link)->file != file)
		link = &(*link)->next;
	file->release = (*link)->release;
	drop_kept(link);
	process_unlock();
	file->release(file);
}

void file_keep_open(struct file *file, int fd)
{
	struct kept_file *kept = slab_take(&kept_slab);

	assert_holds(RANK_PROCESS);
	if (!kept)
		return;
	*kept = (struct kept_file){ .file = file, .release = file->release, .next = kept_files };
	kept_files = kept;
	file->release = release_kept;
	if (own_copy(&kept->copy, fd))
		atomic_store(&file->kept_fd, own_fd(&kept->copy));
}

struct held_file {
	struct file file;
	_Atomic uint32_t pins; /* threads between held_pin() and held_unpin() */
};

static struct slab held_slab = { .size = sizeof(struct held_file) };

static _Atomic uint32_t *pins_of(struct file *held)
{
	return &container_of(held, struct held_file, file)->pins;
}

static void free_held(struct file *held)
{
	process_lock();
	slab_return(&held_slab, held);
	process_unlock();
}

struct file *fd_hold(int fd)
{
	struct file *held;

	process_lock();
	if (fd < MAX_FDS && !file_peek(fd, ~0u) && (held = slab_take(&held_slab))) {
		store_relaxed(pins_of(held), 0);
		table_add(fd, held, FILE_HELD, free_held);
	}
	held = file_get(fd, FILE_HELD);
	process_unlock();
	return held;
}

void held_release(struct file *held)
{
	process_lock();
	/* One reference is the table's, and one is ours. */
	if (load_relaxed(&held->refs) == 2)
		table_replace(held, NULL);
	file_put(held);
	process_unlock();
}

int held_pin(struct file *held)
{
	atomic_fetch_add(pins_of(held), 1);
	return file_kernel_fd(held);
}

void held_unpin(struct file *held)
{
	atomic_fetch_sub(pins_of(held), 1);
}

void held_await_unpinned(struct file *held)
{
	const struct timespec nap = to_timespec(50);
	const uint64_t deadline = clock_now() + LONGEST_PIN;

	assert_holds(RANK_PROCESS);
	/* The caller has cleared the number. held_pin() adds its pin and then reads the number. */
	full_fence();
	while (atomic_load(pins_of(held)) && clock_now() < deadline)
		sys(SYS_nanosleep, &nap, NULL);
}

void held_follow_moves(void)
{
	assert_holds(RANK_PROCESS);
	for (struct kept_file *kept = kept_files; kept; kept = kept->next) {
		int fd = own_fd(&kept->copy);

		if (atomic_exchange(&kept->file->kept_fd, fd) != fd &&
		    load_relaxed(&kept->file->kind) == FILE_HELD)
			held_await_unpinned(kept->file);
	}
}

void held_after_fork_in_child(void)
{
	while (kept_files)
		drop_kept(&kept_files);
	for_each_fd(fd, file, FILE_HELD)
		fd_forget(fd);
}
