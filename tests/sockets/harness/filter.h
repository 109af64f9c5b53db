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
/* Kills for these calls. */
#define ALL_BUT(...) filter_of(SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_ALLOW, CALLS(__VA_ARGS__))

/* The filter lasts until the next is made. */
const struct sock_fprog *filter_of(uint32_t if_listed, uint32_t otherwise, const int *calls,
				   size_t count);

void filter_by_prctl(const struct sock_fprog *filter);
void filter_all_threads(const struct sock_fprog *filter);
/* As systemd or a container runtime would, where the shim does not see it. */
void filter_unseen(const struct sock_fprog *filter);

/* Goes on as another case, on loopback, in a program that inherits the filters. */
void exec_case(const char *name, bool expect_accel);
