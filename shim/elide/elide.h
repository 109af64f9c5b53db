/*
 * Copy elision, as the rest of the shim sees it. All of it keeps one invariant:
 *
 *   A page of the program is either ordinary, or lazy: absent, with its bytes described by views
 *   of immutable, counted extents that the shim owns.
 *
 * Any touch of a lazy page faults, and gets a private copy. So a hook may at any time give up and
 * do what libc would have done: that is slower, but never wrong.
 */
#ifndef ACCEL_SHIM_ELIDE_H
#define ACCEL_SHIM_ELIDE_H

#include <pthread.h>
#include <sys/uio.h>

#include "shim/elide/extent.h"

#define CALLER __builtin_return_address(0)
/* What a hook compares a size with, to see whether the call is of interest. */
struct elision {
	_Atomic size_t copy_size;
	_Atomic size_t input_size; /* before the call */
	_Atomic size_t watch_size; /* with its result */
	_Atomic bool running;	   /* pages may be lazy */
	bool switched_off;
};

extern struct elision elision;

#define elision_wants(size, what) unlikely((size_t)(size) >= load_relaxed(&elision.what))
#define elision_runs() unlikely(load_relaxed(&elision.running))

/* Why bytes were copied after all. Each has a counter. */
enum refusal {
	REFUSED_NOTHING,
	REFUSED_no_userfaultfd,
	REFUSED_pinned,
	REFUSED_mapping,
	REFUSED_memory,
	REFUSED_policy,
	REFUSED_confined,
};

/* machinery.c */

/* Follows settings_read(). */
void elide_prepare(void);
/* Makes every page ordinary and ends the fault thread, until elide_resume(). */
void elide_pause(void);
void elide_resume(void);
/* Makes pages ordinary if any of them rests on a receive chunk, which acceld may take back. */
void elide_return_chunks(void);
/* Follows a change of RLIMIT_AS or RLIMIT_DATA. It gives up the extents if they take too much. */
void elide_heed_limits(void);
/* Pauses for good. */
void elide_forbid(enum refusal why);

/* index.c */

void elide_note_signal_stack(void);

/* purge.c */

/* MADV_DONTNEED, which also learns that the pages are absent. False leaves it to the caller. */
bool elide_purge(void *address, size_t length);

/* mappings.c */

/* The range is no longer plain memory. With @for_good, no look at the mapping could tell. */
void elide_withdraw(const void *start, size_t length, bool for_good);
bool elide_is_withdrawn_for_good(const void *start, size_t length);

/* fork.c */

/* Keeps elision from changing the process's mappings, and hooks from unmapping lazy pages. */
void elide_lock_layout(void);
void elide_unlock_layout(void);
void elide_before_fork(void);
void elide_after_fork_in_parent(void);
void elide_after_fork_in_child(void);

/*
 * Keeps a fork from coming between the unmapping or purge of a range and its event, which the child
 * would never hear. Returns false if there is no need.
 */
bool elide_hold_forks(const void *address, size_t length);
/* The same, after any fault that waits for the address space to hold still, and any fork. */
bool elide_before_purge(const void *address, size_t length);
void elide_release_forks(void);

/* copy.c */

/* libc's memmove(). */
extern void *(*_Atomic plain_move)(void *to, const void *from, size_t length);

NOINLINE void *elide_move(void *to, const void *from, size_t length, const void *caller);

/* scrub.c */

/* explicit_bzero(), which also clears the copies in extents that no other buffer shows. */
void elide_wipe(void *bytes, size_t length);

/* debugger.c */

/* The program has opened @path. */
void elide_note_open(const char *path);

/* heap.c */
NOINLINE void *elide_reallocate(void *block, size_t size, const void *caller);
NOINLINE void elide_free(void *block);

/* input.c: reads by the kernel. */

#define INPUT_SEGMENTS 8

struct input {
	struct iovec wanted[INPUT_SEGMENTS];
	struct iovec iov[INPUT_SEGMENTS]; /* to give to the kernel instead */
	struct piece staging[INPUT_SEGMENTS];
	size_t count;
	struct site *site;
	bool is_regular; /* it reads a regular file */
	struct _pthread_cleanup_buffer cleanup;
};

/* In place of recv()'s flags, for a call that takes any kind of file. */
#define ANY_FILE (-1)

/* On true, input_finish() must follow. */
bool input_begin(struct input *input, int fd, int flags, const struct iovec *iov, size_t count,
		 const void *caller);
ssize_t input_finish(struct input *input, ssize_t result);
/* @length bytes have been read the plain way. */
void input_watch(const struct iovec *iov, size_t length, const void *caller);

/* output.c */

struct output {
	struct iovec *iov; /* the same bytes, with no lazy page among them */
	size_t count;
	struct piece *pieces;
	size_t list_bytes; /* of both lists together */
	struct _pthread_cleanup_buffer cleanup;
};

/* @fd is -1 if it is known to be a socket. On true, output_finish() must follow. */
bool output_begin(struct output *output, int fd, const struct iovec *iov, size_t count);
ssize_t output_finish(struct output *output, ssize_t result);

#endif
