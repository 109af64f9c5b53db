/* Seccomp filters that a case installs for itself. */
#pragma once

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/syscall.h>

#define CALLS(...) (const int[]){ __VA_ARGS__ }, sizeof((int[]){ __VA_ARGS__ }) / sizeof(int)
/* Allows these calls, and answers any other with the action. */
#define ONLY(action, ...) filter_of(SECCOMP_RET_ALLOW, action, CALLS(__VA_ARGS__))
/* Kills the process for these calls, and allows any other. */
#define ALL_BUT(...) filter_of(SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_ALLOW, CALLS(__VA_ARGS__))

/* Returns a filter in static memory, which the next call overwrites. */
const struct sock_fprog *filter_of(uint32_t if_listed, uint32_t otherwise, const int *calls,
				   size_t count);

void filter_by_prctl(const struct sock_fprog *filter);
void filter_all_threads(const struct sock_fprog *filter);
/* Installs the filter without the shim seeing it, as systemd or a container runtime would. */
void filter_unseen(const struct sock_fprog *filter);
