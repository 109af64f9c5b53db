/*
 * The system calls that a seccomp filter must allow if its program is to be accelerated. All are in
 * systemd's @system-service and in Docker's default profile.
 */
#ifndef ACCEL_SHIM_CALLS_H
#define ACCEL_SHIM_CALLS_H

/* clang-format off */

/* What the shim needs for its sockets, whether or not the program makes the same call. */
#define SHIM_CALLS(X) \
	X(accept4) X(clock_gettime) X(clock_nanosleep) X(close) X(connect) X(dup3) X(epoll_ctl) \
	X(epoll_pwait) X(fcntl) X(fstat) X(futex) X(getpid) X(getppid) X(getsockname) \
	X(getsockopt) X(gettid) X(getuid) X(ioctl) X(lseek) X(madvise) X(mmap) X(mprotect) \
	X(mremap) X(munlock) X(munmap) X(nanosleep) X(openat) X(ppoll) X(pread64) X(preadv2) \
	X(prlimit64) X(read) X(recvfrom) X(recvmsg) X(rt_sigaction) X(rt_sigpending) \
	X(rt_sigprocmask) X(rt_tgsigqueueinfo) X(sched_yield) X(sendmsg) X(sendto) X(setsockopt) \
	X(shutdown) X(socket) X(socketpair) X(vmsplice) X(write)

/*
 * What direct connections need besides, mostly for their keeper thread. Under a filter that the shim
 * has seen, only they are lost without these.
 */
#define KEEPER_CALLS(X) X(clone) X(exit) X(getpeername) X(prctl) X(restart_syscall) X(tgkill)

/* The program's other calls that the shim serves itself, where a filter could not stop them. */
#define SERVED_CALLS(X) \
	X(accept) X(dup) X(getpeername) X(listen) X(pselect6) X(pwritev2) X(readv) X(recvmmsg) \
	X(sendfile) X(sendmmsg) X(splice) X(writev) OLDER_SERVED_CALLS(X)

#ifdef __x86_64__
#define OLDER_SERVED_CALLS(X) X(dup2) X(epoll_wait) X(poll) X(select)
#else
#define OLDER_SERVED_CALLS(X)
#endif

/* clang-format on */

#endif
