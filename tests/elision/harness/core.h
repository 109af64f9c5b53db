/* Core dumps of a case's children. */
#pragma once

#include <signal.h>
#include <stddef.h>
#include <stdint.h>

struct core {
	const char *file; /* the whole core dump, mapped */
	size_t size;
	siginfo_t info;
	pid_t thread; /* the thread that took the signal */
	uintptr_t pc; /* that thread's program counter */
};

/* Lets this process and its children dump core into a new directory, or skips the case. */
void cores_enable(void);
/* Waits for the child, which this signal must end. Maps its core dump, and removes the file. */
struct core core_collect(pid_t child, int signal);
/* Where the core dump holds that range of the process's memory. */
const char *core_bytes(const struct core *core, const void *address, size_t length);
