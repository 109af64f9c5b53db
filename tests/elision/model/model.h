/*
 * The model: buffers that the program uses at random, each with a shadow that holds the bytes that
 * it must have. No hooked call ever gets a shadow's address, so a shadow is always ordinary memory.
 *
 * Threads share the buffers. An operation claims those that it needs, for reading or for writing,
 * and its claims end with it.
 */
#pragma once

#include <stdatomic.h>

#include "../../sockets/suite.h"
#include "../harness/bare.h"
#include "../harness/calls.h"
#include "../harness/pages.h"

#define LARGEST (640 * KIB) /* the largest buffer */

enum {
	MOST_THREADS = 6,
	HISTORY = 24
};

struct event {
	long operation;
	const char *what;
	const char *at;
	size_t length;
	const void *other; /* a copy's other end */
};

struct buffer {
	char *bytes;
	size_t size;
	char *shadow;
	bool mapped;			     /* by mmap(), not by the allocator */
	bool is_split;			     /* perhaps several mappings, which mremap() refuses */
	atomic_int claims;		     /* the number of readers, or -1 for a writer */
	size_t latest_offset, latest_length; /* what an input or a copy filled last */
	atomic_uint event_count;
	struct event history[HISTORY];
};

/* A part of a buffer. */
struct span {
	struct buffer *buffer;
	size_t offset;
	size_t length;
};

#define BYTES_OF(span) ((span).buffer->bytes + (span).offset)
#define SHADOW_OF(span) ((span).buffer->shadow + (span).offset)

enum claim {
	TO_READ,
	TO_WRITE
};

/* world.c */
extern unsigned long seed;
extern bool tracing;
extern struct in_addr mirror; /* where the program reaches itself through a device, or 0 */
/* libc's own memmove(), which the shim does not see. */
extern void *(*plain_move)(void *to, const void *from, size_t length);

void world_open(void);
void operation_begin(long number);
void operation_end(void);
size_t random_below(size_t limit);
#define one_in(count) (random_below(count) == 0)
#define pick(table) (&(table)[random_below(COUNT(table))])
size_t random_size(void);
size_t random_length(void);

struct buffer *claim(enum claim kind);
struct buffer *claim_mapped(void);
/*
 * These claim random spans. A source is mostly one that was filled lately, and so is likely to be
 * lazy.
 */
struct span claim_source(void);
struct span claim_destination(size_t length);
struct span whole(struct buffer *buffer);
struct span part_of(struct buffer *buffer, size_t length);
/* The whole pages within the span. There may be none. */
struct span pages_of(struct span span);

void note(struct span span, const char *what, const void *other);
/* Records in the shadow that the span has been given these bytes. */
void filled(struct span span, const char *what, const char *bytes, const void *other);
void cleared(struct span span, const char *what);
/* Compares `got` with the shadow. It is the span's own memory, or what a write of it gave. */
void compare(struct span span, const char *got);
/* Checks every buffer that no thread is writing, through write() and then by touching. */
void check_all(void);

/* watch.c: tells the seed and the operation after a failed check, a crash or a hang. */
void watch_from_a_parent(void);
void watch_this_thread(long index);
void watch_this_child(void);
void watch_operation(long number, const char *name);

/*
 * transfers.c. "Noise" is the random bytes that inputs read. Each thread has its own descriptors.
 */
void noise_open(void);
const char *random_noise(size_t length);
void descriptors_open(void);
void streams_drain(void);
void read_noise(struct span span);
void check_by_writing(struct span span);

/* memory.c */
void allocate(struct buffer *buffer, bool mapped);

/* clang-format off */
/* Each kind of operation, and how many of every 10,000 are of that kind. */
#define OPERATIONS(X) \
	X(read_file, 600) X(read_on, 100) X(read_stream, 400) X(write_stream, 400) \
	X(write_file, 1500) X(unhooked_read, 60) X(unhooked_write, 60) X(unhooked_copy, 20) \
	X(copy, 2400) X(copy_within, 400) X(copy_chain, 50) X(copy_small, 900) X(copy_noise, 100) \
	X(peek, 1300) X(poke, 900) X(fill, 60) X(check_span, 150) \
	X(replace, 200) X(resize_block, 130) X(remap, 60) X(map_over, 30) X(unmap_end, 30) \
	X(discard, 70) X(free_lazily, 40) X(protect, 38) X(split, 1) X(restart, 1)
/* clang-format on */

#define DECLARE_OPERATION(name, share) void do_##name(void);
OPERATIONS(DECLARE_OPERATION)
