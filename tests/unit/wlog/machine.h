/*
 * A machine whose power can fail. The log's own code runs on it, with a model of the caches in
 * place of libpmem, and of the page cache behind the system calls.
 */
#ifndef TEST_WLOG_MACHINE_H
#define TEST_WLOG_MACHINE_H

#include "tests/unit/rig/test.h"
#include "wlog/recovery.h"
#include "wlog/wlog.h"

#define RING_BYTES 4096u
#define IMAGE_BYTES (sizeof(struct wlog_image) + RING_BYTES)
#define SLOTS 8u
#define SLOT_BYTES 256u
#define FILES 2u
#define LONGEST_FILE (64 * KIB)

struct data_file {
	char path[64];
	_Atomic int fd;
	size_t on_disk; /* the bytes that survive any power cut */
	size_t written; /* the bytes that the program has begun to write */
	size_t synced;	/* the bytes that a sync has promised to keep */
};

/* A call in the log's code that makes something durable. */
struct site {
	const void *address;
	const char *kind;
};

struct machine {
	struct wlog log;
	uint8_t *pool;
	struct data_file files[FILES];

	int failing_sync, failing_write; /* errnos, each for one call */
	const void *skipped;		 /* the address of a site that does nothing */
	struct site sites[16];
	size_t site_count;

	uint64_t cuts, torn;
	char violation[160]; /* the first that was found */
};

extern struct machine machine;

/* What byte @offset of file @file is always to be. It is never 0. */
static inline uint8_t byte_of(unsigned file, size_t offset)
{
	return (uint8_t)(1 + (offset * 7 + offset / 251 + file * 101) % 255);
}

/* Sets up an empty log and empty files. With @cutting, the power fails at every step. */
void machine_start(bool is_pmem, bool cutting, uint64_t seed, void (*release)(uint64_t offset));
void machine_stop(void);

/* Recovers from many of the states that a power cut could leave now, and notes a violation. */
void machine_cut_power(void);

#endif
