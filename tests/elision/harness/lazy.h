/* Memory that holds up to 2 MiB of a random source. An `offset`, below 1 MiB, tells which part. */
#pragma once

#include "../../sockets/harness/checks.h"
#include "pages.h"

#define SIZE (256 * KIB) /* of most buffers */

/* The source as a file, and as a shared mapping, which is never lazy. */
extern int source_file;
extern const char *source_bytes;

char *map_with(size_t size, int flags, int fd);
/* Private and anonymous, between two inaccessible pages. */
char *map_pages(size_t size);

/* One large read. */
void read_into(char *to, size_t offset, size_t length);
/* A read into another buffer, and a memcpy() from there. Only one thread at a time. */
void copy_into(char *to, size_t offset, size_t length);
/* The same, and the destination must be lazy afterwards. */
#define load(to, offset, length) check_load(HERE, (to), (offset), (length))
/* A new mapping of SIZE bytes, loaded. */
#define lazy_pages(offset) load(map_pages(SIZE), (offset), SIZE)

bool elision_forced(void);
size_t absent_pages(const char *bytes, size_t length);
/* With elision forced, most pages are absent. Otherwise none is. */
#define assert_lazy(bytes, length) check_lazy(HERE, (bytes), (length))
/* write() gives these bytes of the source. */
#define assert_writes(bytes, offset, length) check_written(HERE, (bytes), (offset), (length))
/* So do the program's own loads. */
#define assert_reads(bytes, offset, length) check_touched(HERE, (bytes), (offset), (length))
/* Both, in that order. */
#define assert_holds(bytes, offset, length) \
	(assert_writes(bytes, offset, length), assert_reads(bytes, offset, length))
/* Both give this byte throughout. */
#define assert_filled(bytes, byte, length) check_filled(HERE, (bytes), (byte), (length))

/* Reads, copies and drops `total` bytes, so that whatever the shim has released is used again. */
void churn(size_t total);

/* The functions behind the macros above. */
char *check_load(struct site site, char *to, size_t offset, size_t length);
void check_lazy(struct site site, const char *bytes, size_t length);
void check_written(struct site site, const char *bytes, size_t offset, size_t length);
void check_touched(struct site site, const char *bytes, size_t offset, size_t length);
void check_filled(struct site site, const char *bytes, int byte, size_t length);
