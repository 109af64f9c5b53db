/* Other processes of a case. A check that fails in a child fails child_finish(). */
#pragma once

#include <sys/types.h>

#include "checks.h"

typedef void child_main(int fd);

/* Runs the function in a child, which then leaves by _exit() and closes nothing first. */
pid_t child_start(child_main *run, int fd);
/* As child_start(), but forks by calling `split`. */
pid_t child_start_by(pid_t (*split)(void), child_main *run, int fd);
/*
 * As child_start(), but by vfork(). The function runs in the parent's memory, and must exec or
 * _exit().
 */
pid_t child_start_by_vfork(child_main *run, int fd);
/* Starts the child, and waits until it sleeps in the kernel. */
pid_t child_block(child_main *run, int fd);
/* Waits for the child, which must exit with status 0. */
void child_finish(pid_t child);
/* Ends the child with SIGKILL. It must not have ended by itself. */
void child_kill(pid_t child);
/* A child_main that does nothing but hold the descriptors that it has inherited. */
void child_idles(int fd);

/* Returns new memory, zero at first, that the case shares with the processes that it forks. */
void *shared_memory(size_t size);
/* Returns a new counter in such memory. */
_Atomic long *shared_counter(void);
/* Orders a case's processes: one reaches a step, and others await it. Steps count up from 1. */
void step_reach(int step);
#define step_await(step) await(step_reached() >= (step))
int step_reached(void);

void set_cloexec(int fd);
/* Whether the thread or process sleeps in the kernel at this moment. */
bool is_asleep(pid_t id);
