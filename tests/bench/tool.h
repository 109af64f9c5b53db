/* What the benchmarks' programs share. Every failure ends the program. */
#ifndef BENCH_TOOL_H
#define BENCH_TOOL_H

#include <netdb.h>

#include "common/base/base.h"

#define LARGEST_MESSAGE (256 * MIB)
#define EVENTS_AT_ONCE 256
#define BAD_USAGE 2 /* an exit status */
#define NANOSECONDS UINT64_C(1000000000)
#define MILLION UINT64_C(1000000)
#define LONGEST_MS 3600000

/* An option that takes a whole number, which may end in K or M (powers of 1024). */
struct setting {
	const char *name;
	uint64_t *value; /* holds the default */
	uint64_t lowest, highest;
	const char *meaning;
};

/* Reads "[--NAME NUMBER]... ADDRESS PORT". A setting with no name ends the table. */
struct addrinfo *read_command_line(char **argv, const char *purpose,
				   const struct setting *settings);

/* The same, for a program that takes no address. */
void read_options(char **argv, const char *purpose, const struct setting *settings);

/*
 * Reads the length of the next run from standard input, in milliseconds, or 0 for the end. So a
 * script can interleave short runs of the programs that it compares.
 */
uint64_t read_run_length(void);

uint64_t nanoseconds_now(void);

/* Returns @result. If that is negative, reports errno for @what, and exits. */
long must(long result, const char *what);

/*
 * Returns zeroed memory. A buffer of a page or more is page-aligned, since some CPUs copy slowly
 * between other offsets.
 */
void *new_buffer(size_t size);

/* Maps @file, or with -1 new memory. Copy elision leaves shared memory alone. */
void *new_shared_buffer(size_t size, int file);

/* A TCP socket without Nagle's delay. Accepted sockets inherit that. */
int new_socket(const struct addrinfo *address, int flags);
void allow_many_sockets(void);

/* A socket in a level-triggered epoll set. Events carry a pointer to this. */
struct watched {
	int fd;
	uint32_t events;
};

void watch(int epoll, struct watched *socket, uint32_t events);

#endif
