/*
 * Copy elision, as the rest of the shim sees it. All of it keeps one invariant:
 *
 * A page of the program is either ordinary, or lazy. A lazy page is absent (the kernel has no page
 * there), and its bytes are described by views (views.h) of immutable, reference-counted extents
 * (extent.h) that the shim owns.
 *
 * Any touch of a lazy page faults, and the shim fills the page with a private copy. So a hook may
 * at any time give up and do what libc would have done: that is slower, but never wrong.
 */
#ifndef ACCEL_SHIM_ELIDE_H
#define ACCEL_SHIM_ELIDE_H

#include <pthread.h>
#include <sys/uio.h>

#include "shim/elide/extent.h"

/* In a hook, the address that identifies the program's call site (policy.h). */
#define CALLER __builtin_return_address(0)
/*
 * A hook compares a call's size with these, and passes a smaller call straight on. SIZE_MAX
 * switches a check off. policy_publish() sets the sizes.
 */
struct elision {
	_Atomic size_t copy_size;
	_Atomic size_t input_size; /* for a read's buffer, before the call */
	_Atomic size_t watch_size; /* for a read's result, to call input_watch() */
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

/* lifecycle.c */

/* Call once, after settings_read(). */
void elide_prepare(void);
/* Makes every page ordinary and ends the fault thread, until elide_resume(). */
void elide_pause(void);
void elide_resume(void);
/* Makes every page ordinary if any receive chunk is borrowed, so that acceld may take them back. */
void elide_return_chunks(void);
/*
 * Call after a change of RLIMIT_AS or RLIMIT_DATA. It frees the extents if they now take too much.
 */
void elide_heed_limits(void);
/* Like elide_pause(), but elision never starts again. */
void elide_forbid(enum refusal why);

/* index.c */

/* The calling thread's signal stack may have changed. */
void elide_note_signal_stack(void);

/* purge.c */

/* Does MADV_DONTNEED, and records that the pages are absent. On false, the caller must do it. */
bool elide_purge(void *address, size_t length);

/* mappings.c */

/*
 * Makes the range ordinary and no longer eligible, because its protection or kind is changing. With
 * @for_good it never becomes eligible again: use that for changes that /proc/PID/maps does not
 * show, such as mlock().
 */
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
 * Call before unmapping a range. It keeps forks out until elide_release_forks(), because a child
 * that is forked between the change and its userfaultfd event never gets the event. Returns false,
 * and needs no release, if the range has no lazy page or the shim itself is the caller.
 */
bool elide_hold_forks(const void *address, size_t length);
/*
 * elide_hold_forks() for a purge. It first waits for the index lock, and so for any fork, and for
 * any fault that cannot be served while events keep coming.
 */
bool elide_before_purge(const void *address, size_t length);
void elide_release_forks(void);

/* copy.c */

/* libc's memmove(), which bypasses the shim's hook. */
extern void *(*_Atomic plain_move)(void *to, const void *from, size_t length);

/* memmove() that elides the copy where it can. */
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

/* One read in progress. `wanted` is the program's vector, and `staging` is from staging.h. */
struct input {
	struct iovec wanted[INPUT_SEGMENTS];
	struct iovec iov[INPUT_SEGMENTS]; /* what the kernel gets instead */
	struct piece staging[INPUT_SEGMENTS];
	size_t count;
	struct site *site;
	bool is_regular; /* it reads a regular file */
	struct _pthread_cleanup_buffer cleanup;
};

/* In place of recv()'s flags, for a call that takes any kind of file. */
#define ANY_FILE (-1)

/*
 * Call before a read. If it returns true, read into input->iov, and pass the result to
 * input_finish().
 */
bool input_begin(struct input *input, int fd, int flags, const struct iovec *iov, size_t count,
		 const void *caller);
ssize_t input_finish(struct input *input, ssize_t result);
/* Tells the policy that @length bytes have been read without elision. */
void input_watch(const struct iovec *iov, size_t length, const void *caller);

/* output.c */

struct output {
	struct iovec *iov; /* the same bytes, with no lazy page among them */
	size_t count;
	struct piece *pieces;
	size_t list_bytes; /* the size of the one allocation for `pieces` and `iov` */
	struct _pthread_cleanup_buffer cleanup;
};

/*
 * Call before a write. If it returns true, write from output->iov, and pass the result to
 * output_finish(). @fd is -1 if the file is known to be a socket.
 */
bool output_begin(struct output *output, int fd, const struct iovec *iov, size_t count);
ssize_t output_finish(struct output *output, ssize_t result);

#endif
