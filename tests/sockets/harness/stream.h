/*
 * An endless test stream. Its period is prime, so a lost or repeated block of any usual size
 * shifts all that follows. Offsets count from the start of the connection.
 */
#pragma once

#include <stddef.h>

#define STREAM_PERIOD 65521
#define MIB ((size_t)1 << 20)
/* More than both ends of a connection will buffer while nobody reads. */
#define BEYOND_BUFFERS (64 * MIB)

/* The first `length` bytes of the stream, in fresh memory. */
char *stream_make(size_t length);
/* The stream from `offset` on, of which the next STREAM_PERIOD bytes can be read. */
const char *stream_at(size_t offset);
void stream_check(const char *bytes, size_t offset, size_t length);

/* A file that holds the first `length` bytes, open at its start. */
int stream_file(size_t length);

/* These two block until they have moved all `length` bytes. */
void stream_send(int fd, size_t offset, size_t length);
void stream_expect(int fd, size_t offset, size_t length);
/* Checks the stream from its start to an orderly end, and returns its length. */
long stream_drain(int fd);
/*
 * Sends without blocking until the socket gives EAGAIN and stays unwritable for a while. Returns
 * the new offset. A late acknowledgement can still make room afterwards.
 */
size_t stream_fill(int fd, size_t offset);
