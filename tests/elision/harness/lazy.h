/*
 * Buffers with known contents: up to 2 MiB of "the source", a fixed string of random bytes. An
 * `offset`, below 1 MiB, tells where in the source a buffer's bytes start.
 */
#pragma once

#include "../../sockets/harness/checks.h"
#include "pages.h"

#define SIZE (256 * KIB) /* the size of most buffers */

/* The source as a file, and as a shared mapping, which is never lazy. */
extern int source_file;
extern const char *source_bytes;

char *map_with(size_t size, int flags, int fd);
/* Maps private anonymous memory, between two inaccessible pages. */
char *map_pages(size_t size);

/* Fills the buffer from the source with one large read. */
void read_into(char *to, size_t offset, size_t length);
/* Fills the buffer by a read into another one and a memcpy(). Only one thread at a time. */
void copy_into(char *to, size_t offset, size_t length);
/* Like copy_into(), and asserts that the destination is lazy afterwards. */
#define load(to, offset, length) check_load(HERE, (to), (offset), (length))
/* A new mapping of SIZE bytes, filled by load(). */
#define lazy_pages(offset) load(map_pages(SIZE), (offset), SIZE)

bool elision_forced(void);
size_t absent_pages(const char *bytes, size_t length);
/* Asserts that most pages are absent if elision is forced, and that none is otherwise. */
#define assert_lazy(bytes, length) check_lazy(HERE, (bytes), (length))
/* Asserts that a write() of the buffer gives these bytes of the source. */
#define assert_writes(bytes, offset, length) check_written(HERE, (bytes), (offset), (length))
/* Asserts that the program's own loads give these bytes of the source. */
#define assert_reads(bytes, offset, length) check_touched(HERE, (bytes), (offset), (length))
/* assert_writes(), and then assert_reads(). */
#define assert_holds(bytes, offset, length) \
	(assert_writes(bytes, offset, length), assert_reads(bytes, offset, length))
/* Asserts that write() and the program's own loads both give this byte throughout. */
#define assert_filled(bytes, byte, length) check_filled(HERE, (bytes), (byte), (length))

/* Reads, copies and drops `total` bytes, so that whatever the shim has released is used again. */
void churn(size_t total);

/* The functions behind the macros above. */
char *check_load(struct site site, char *to, size_t offset, size_t length);
void check_lazy(struct site site, const char *bytes, size_t length);
void check_written(struct site site, const char *bytes, size_t offset, size_t length);
void check_touched(struct site site, const char *bytes, size_t offset, size_t length);
void check_filled(struct site site, const char *bytes, int byte, size_t length);
