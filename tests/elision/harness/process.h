/* Checks on the process's resources, and on how it ends. */
#pragma once

#include <stddef.h>

enum {
	NOBODY = 65534
};

int thread_count(void);
int descriptor_count(void);
int mapping_count(void);
/* A line of /proc/self/status that is in kB, such as "VmRSS:", in bytes. */
size_t status_bytes(const char *name);
/* Asserts that every thread's status in /proc has this line. */
void assert_every_thread(const char *line);

void set_limit(int resource, size_t value);
/* Threads that start from now on, the shim's too, share this CPU. */
void stay_on_one_cpu(void);
/* Runs the function in a child, which this signal must end. */
void assert_dies(void (*run)(int unused), int signal);
/* Ends the case with the status that the driver reports as a skip. */
_Noreturn void cannot_run(const char *why);
