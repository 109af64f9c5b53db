/*
 * The table of the descriptors that the shim knows: TCP sockets, epoll sets, logged files, and its
 * own. Every other descriptor has no entry, and costs a hook one load.
 */
#ifndef ACCEL_SHIM_TABLE_H
#define ACCEL_SHIM_TABLE_H

#include "shim/runtime/call.h"
#include "shim/runtime/lock.h"

/* Linux's default fs.nr_open. A socket with a higher number is the kernel's. */
#define MAX_FDS (1 << 20)

/* Bits, so that a caller can ask for several. */
enum file_kind {
	FILE_FRESH = 1 << 0, /* a TCP socket that is the kernel's until it listens or connects */
	FILE_CONNECTION = 1 << 1,
	FILE_LISTENER = 1 << 2,
	FILE_EPOLL = 1 << 3,
	FILE_OWN = 1 << 4,     /* the shim's own (own.h) */
	FILE_LOGGED = 1 << 5,  /* a file whose writes may go to the write log */
	FILE_HELD = 1 << 6,    /* the file or pipe of a sendfile() or splice() that may wait */
	FILE_TRACKED = 1 << 7, /* a connection that the kernel has opened, with or without rings */
};

#define FILE_ACCELERATED (FILE_CONNECTION | FILE_LISTENER)
#define FILE_SOCKET (FILE_FRESH | FILE_ACCELERATED)
/* The kinds whose entries follow the program's dup(). */
#define FILE_COPYABLE (FILE_SOCKET | FILE_TRACKED | FILE_EPOLL | FILE_LOGGED)

/* One open file, as this process sees it. A struct sock, epoll_set or opening begins with it. */
struct file {
	_Atomic uint32_t refs; /* refcount: one for all descriptors together, one for each call */
	_Atomic uint32_t kind;
	void (*release)(struct file *file);
	uint32_t fd_count;
	bool closed_in_use;    /* a descriptor was closed while a call may have been using it */
	_Atomic int fd;	       /* one of its descriptors, or -1 */
	_Atomic int kept_fd;   /* the shim's copy, if the last was closed during a wait; or -1 */
	struct waiter *leader; /* of the idle threads that wait for it (shim/socket/wait/idle.h) */
};

/* A usable descriptor for an epoll set, listener or held file. The caller holds a reference. */
static inline int file_kernel_fd(struct file *file)
{
	int fd = atomic_load(&file->fd);

	return likely(fd >= 0) ? fd : atomic_load(&file->kept_fd);
}

extern struct file *_Atomic file_table[MAX_FDS];
extern _Atomic int table_end; /* no entry lies at or beyond it */

/* The process that the table describes. */
extern pid_t table_owner;

/* Returns @fd's file if it is of one of @kinds. That is only a hint without the process lock. */
static inline struct file *file_peek(int fd, uint32_t kinds)
{
	struct file *file = (unsigned)fd < MAX_FDS ? load_acquire(&file_table[fd]) : NULL;

	return file && load_acquire(&file->kind) & kinds ? file : NULL;
}

#define for_each_fd(fd, file, kinds)                          \
	for (int fd = 0; fd < load_relaxed(&table_end); fd++) \
		for (struct file *file = file_peek(fd, kinds); file; (file) = NULL)

/* These two need call_enter(). */

static inline void file_put(struct file *file)
{
	if (unlikely(atomic_fetch_sub(&file->refs, 1) == 1))
		file->release(file);
}

static inline struct file *file_get(int fd, uint32_t kinds)
{
	struct file *file;

	while ((file = file_peek(fd, kinds))) {
		uint32_t refs = load_relaxed(&file->refs);

		if (unlikely(!refs || !atomic_compare_exchange_weak(&file->refs, &refs, refs + 1)))
			continue;
		/* The file may have been freed and reused since we looked. */
		if (likely(file_peek(fd, kinds) == file))
			break;
		file_put(file);
	}
	return file;
}

/* Begins a call on @fd if it is of one of @kinds. On success, file_leave() must follow. */
static inline struct file *file_enter(int fd, uint32_t kinds)
{
	struct file *file;

	if (!file_peek(fd, kinds))
		return NULL;
	call_enter();
	file = file_get(fd, kinds);
	self.held = file;
	if (unlikely(!file))
		call_leave();
	return file;
}

static inline void file_leave(struct file *file)
{
	self.held = NULL;
	file_put(file);
	call_leave();
}

/* A vfork child has descriptors of its own but our memory, so it must leave the table alone. */
static inline bool in_vfork_child(void)
{
	return sys(SYS_getpid) != table_owner;
}

/*
 * in_vfork_child() with no system call, which short connections would feel. It misses a child that
 * no hook has seen made, so it is only for a step that such a child could do no harm with.
 */
static inline bool in_hooked_vfork_child(void)
{
	return process_lock_is_reserved() && in_vfork_child();
}

/* Removes any entry for @fd, which is being closed, or is new and of no interest to the shim. */
void fd_forget(int fd);
/* Whether we are a vfork child in which @fd is no longer what the table says. */
bool fd_is_forgotten(int fd);

/* Gives @file, whose memory may be fresh, its first descriptor and that one's reference. */
void table_add(int fd, struct file *file, enum file_kind kind, void (*release)(struct file *file));

/*
 * Makes @fd stand for @file, or for nothing. If that takes another file's last descriptor, returns
 * that file for the caller to put. That is best done after unlocking, since SO_LINGER may block it.
 */
struct file *table_set(int fd, struct file *file) __attribute__((warn_unused_result));

/* Moves every descriptor of @file, on which the caller has a reference, to @heir or to nothing. */
void table_replace(struct file *file, struct file *heir);

#endif
