/*
 * File operations for the write log. They use no thread-local storage, so the write-back thread can
 * call them.
 */
#ifndef ACCEL_WLOG_FILES_H
#define ACCEL_WLOG_FILES_H

#include <sys/types.h>

#include "wlog/format.h"

struct fd_path {
	char text[40];
};

/* The name by which /proc leads to an open file. */
struct fd_path fd_path_of(int fd);

/* Whether O_DIRECT on @fd really bypasses the page cache, and needs no more than page alignment. */
bool file_takes_direct(int fd);

/* The functions below return a negative errno on failure. */

/* openat(), close-on-exec, and never at the number of a standard stream that has been closed. */
int file_open(int directory, const char *path, int flags, mode_t mode);
/* Stores the present path of @fd in @path, and returns its length. */
long file_path(int fd, char *path, size_t room);
int file_identify(int fd, struct wlog_identity *identity);
/* pread() in a loop, so that the result is short only at the end of the file. */
ssize_t file_read_at(int fd, void *to, size_t length, uint64_t offset);
int file_write_at(int fd, const void *from, size_t length, uint64_t offset);
/* Computes wlog_entry.recent: the checksum of the last WLOG_RECENT_BYTES before @size. */
int file_recent(int fd, uint64_t size, uint64_t seed, uint64_t *checksum);
/* Opens the directory that contains the absolute @path. It modifies @path, and restores it. */
int file_open_directory(char *path);

#endif
