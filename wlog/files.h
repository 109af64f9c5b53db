/* What the log needs to know of the files that it covers. These use no thread-local storage. */
#ifndef ACCEL_WLOG_FILES_H
#define ACCEL_WLOG_FILES_H

#include <sys/types.h>

#include "wlog/format.h"

struct fd_path {
	char text[40];
};

/* The name by which /proc leads to an open file. */
struct fd_path fd_path_of(int fd);

/* Whether O_DIRECT is really direct there, and needs no more alignment than to a page. */
bool file_takes_direct(int fd);

/* These return a negative errno on failure. */

/* openat(), close-on-exec, and never at the number of a standard stream that has been closed. */
int file_open(int directory, const char *path, int flags, mode_t mode);
/* Returns the length of the path. */
long file_path(int fd, char *path, size_t room);
int file_identify(int fd, struct wlog_identity *identity);
/* Short only at the end of the file. */
ssize_t file_read_at(int fd, void *to, size_t length, uint64_t offset);
int file_write_at(int fd, const void *from, size_t length, uint64_t offset);
/* For wlog_entry.recent. */
int file_recent(int fd, uint64_t size, uint64_t seed, uint64_t *checksum);
/* Opens the directory of an absolute @path, which it changes for a moment. */
int file_open_directory(char *path);

#endif
