/* From a system call's number and raw arguments to the function that decides it. */
#include <fcntl.h>

#include "shim/hooks/serve.h"

/* A raw argument as the type that the kernel takes it for. */
#define INT(word) ((int)(word))
#define UINT(word) ((unsigned)(word))
#define SIZE(word) ((size_t)(word))
#define PTR(word) ((void *)(word))

/* X(name, call): the system call SYS_name is decided by `call`, given its arguments at @a. */
#define DISPATCHED_CALLS(X, a)                                                                    \
	X(socket, serve_socket(FRONT_RAW, INT(a[0]), INT(a[1]), INT(a[2])))                       \
	X(bind, serve_bind(INT(a[0])))                                                            \
	X(listen, serve_listen(INT(a[0]), INT(a[1])))                                             \
	X(accept, serve_accept(FRONT_RAW, INT(a[0]), PTR(a[1]), PTR(a[2])))                       \
	X(accept4, serve_accept4(FRONT_RAW, INT(a[0]), PTR(a[1]), PTR(a[2]), INT(a[3])))          \
	X(connect, serve_connect(FRONT_RAW, INT(a[0]), PTR(a[1]), UINT(a[2])))                    \
	X(shutdown, serve_shutdown(FRONT_RAW, INT(a[0]), INT(a[1])))                              \
	X(getsockname, serve_getsockname(INT(a[0]), PTR(a[1]), PTR(a[2])))                        \
	X(getpeername, serve_getpeername(INT(a[0]), PTR(a[1]), PTR(a[2])))                        \
	X(setsockopt, serve_setsockopt(INT(a[0]), INT(a[1]), INT(a[2]), PTR(a[3]), UINT(a[4])))   \
	X(getsockopt, serve_getsockopt(INT(a[0]), INT(a[1]), INT(a[2]), PTR(a[3]), PTR(a[4])))    \
	X(read, serve_read(FRONT_RAW, INT(a[0]), PTR(a[1]), SIZE(a[2])))                          \
	X(readv, serve_readv(FRONT_RAW, INT(a[0]), PTR(a[1]), INT(a[2])))                         \
	X(pread64, serve_pread64(FRONT_RAW, INT(a[0]), PTR(a[1]), SIZE(a[2]), a[3]))              \
	X(preadv, serve_preadv(FRONT_RAW, INT(a[0]), PTR(a[1]), INT(a[2]), a[3]))                 \
	X(preadv2, serve_preadv2(FRONT_RAW, INT(a[0]), PTR(a[1]), INT(a[2]), a[3], INT(a[5])))    \
	X(recvfrom, serve_recvfrom(FRONT_RAW, INT(a[0]), PTR(a[1]), SIZE(a[2]), INT(a[3]),        \
				   PTR(a[4]), PTR(a[5])))                                         \
	X(recvmsg, serve_recvmsg(FRONT_RAW, INT(a[0]), PTR(a[1]), INT(a[2])))                     \
	X(recvmmsg,                                                                               \
	  serve_recvmmsg(FRONT_RAW, INT(a[0]), PTR(a[1]), UINT(a[2]), INT(a[3]), PTR(a[4])))      \
	X(write, serve_write(FRONT_RAW, INT(a[0]), PTR(a[1]), SIZE(a[2])))                        \
	X(writev, serve_writev(FRONT_RAW, INT(a[0]), PTR(a[1]), INT(a[2])))                       \
	X(pwrite64, serve_pwrite64(FRONT_RAW, INT(a[0]), PTR(a[1]), SIZE(a[2]), a[3]))            \
	X(pwritev, serve_pwritev(FRONT_RAW, INT(a[0]), PTR(a[1]), INT(a[2]), a[3]))               \
	X(pwritev2, serve_pwritev2(FRONT_RAW, INT(a[0]), PTR(a[1]), INT(a[2]), a[3], INT(a[5])))  \
	X(sendmsg, serve_sendmsg(FRONT_RAW, INT(a[0]), PTR(a[1]), INT(a[2])))                     \
	X(sendto, serve_sendto(FRONT_RAW, INT(a[0]), PTR(a[1]), SIZE(a[2]), INT(a[3]), PTR(a[4]), \
			       UINT(a[5])))                                                       \
	X(sendmmsg, serve_sendmmsg(FRONT_RAW, INT(a[0]), PTR(a[1]), UINT(a[2]), INT(a[3])))       \
	X(sendfile, serve_sendfile(FRONT_RAW, INT(a[0]), INT(a[1]), PTR(a[2]), SIZE(a[3])))       \
	X(splice, serve_splice(FRONT_RAW, INT(a[0]), PTR(a[1]), INT(a[2]), PTR(a[3]), SIZE(a[4]), \
			       UINT(a[5])))                                                       \
	X(close, serve_close(FRONT_RAW, INT(a[0])))                                               \
	X(close_range, serve_close_range(UINT(a[0]), UINT(a[1]), INT(a[2])))                      \
	X(dup, serve_dup(INT(a[0])))                                                              \
	X(dup3, serve_dup3(INT(a[0]), INT(a[1]), INT(a[2])))                                      \
	X(fcntl, serve_fcntl(FRONT_RAW, INT(a[0]), INT(a[1]), a[2]))                              \
	X(ioctl, serve_ioctl(FRONT_RAW, INT(a[0]), SIZE(a[1]), PTR(a[2])))                        \
	X(ppoll, serve_ppoll(FRONT_RAW, PTR(a[0]), SIZE(a[1]), PTR(a[2]), PTR(a[3])))             \
	X(pselect6, serve_pselect6(FRONT_RAW, INT(a[0]), PTR(a[1]), PTR(a[2]), PTR(a[3]),         \
				   PTR(a[4]), PTR(a[5])))                                         \
	X(epoll_create1, serve_epoll_create1(FRONT_RAW, INT(a[0])))                               \
	X(epoll_ctl, serve_epoll_ctl(FRONT_RAW, INT(a[0]), INT(a[1]), INT(a[2]), PTR(a[3])))      \
	X(epoll_pwait,                                                                            \
	  serve_epoll_pwait(FRONT_RAW, INT(a[0]), PTR(a[1]), INT(a[2]), INT(a[3]), PTR(a[4])))    \
	X(epoll_pwait2,                                                                           \
	  serve_epoll_pwait2(FRONT_RAW, INT(a[0]), PTR(a[1]), INT(a[2]), PTR(a[3]), PTR(a[4])))   \
	X(mprotect, serve_mprotect(FRONT_RAW, PTR(a[0]), SIZE(a[1]), INT(a[2])))                  \
	X(pkey_mprotect,                                                                          \
	  serve_pkey_mprotect(FRONT_RAW, PTR(a[0]), SIZE(a[1]), INT(a[2]), INT(a[3])))            \
	X(mlock, serve_mlock(PTR(a[0]), SIZE(a[1])))                                              \
	X(mlock2, serve_mlock(PTR(a[0]), SIZE(a[1])))                                             \
	X(mlockall, serve_mlockall(INT(a[0])))                                                    \
	X(madvise, serve_madvise(FRONT_RAW, PTR(a[0]), SIZE(a[1]), INT(a[2])))                    \
	X(munmap, serve_munmap(FRONT_RAW, PTR(a[0]), SIZE(a[1])))                                 \
	X(mmap,                                                                                   \
	  serve_mmap(FRONT_RAW, PTR(a[0]), SIZE(a[1]), INT(a[2]), INT(a[3]), INT(a[4]), a[5]))    \
	X(mremap,                                                                                 \
	  serve_mremap(FRONT_RAW, PTR(a[0]), SIZE(a[1]), SIZE(a[2]), INT(a[3]), PTR(a[4])))       \
	X(shmat, serve_shmat(FRONT_RAW, INT(a[0]), PTR(a[1]), INT(a[2])))                         \
	X(sigaltstack, serve_sigaltstack(FRONT_RAW, PTR(a[0]), PTR(a[1])))                        \
	X(openat, serve_openat(FRONT_RAW, INT(a[0]), PTR(a[1]), INT(a[2]), UINT(a[3])))           \
	X(openat2, serve_openat2(INT(a[0]), PTR(a[1]), PTR(a[2]), SIZE(a[3])))                    \
	X(fsync, serve_fsync(INT(a[0])))                                                          \
	X(fdatasync, serve_fdatasync(INT(a[0])))                                                  \
	X(syncfs, serve_syncfs())                                                                 \
	X(lseek, serve_look_at_fd(INT(a[0])))                                                     \
	X(fstat, serve_look_at_fd(INT(a[0])))                                                     \
	X(sync_file_range, serve_look_at_fd(INT(a[0])))                                           \
	X(flock, serve_look_at_fd(INT(a[0])))                                                     \
	X(ftruncate, serve_ftruncate(FRONT_RAW, INT(a[0]), a[1]))                                 \
	X(fallocate, serve_fallocate(FRONT_RAW, INT(a[0]), INT(a[1]), a[2], a[3]))                \
	X(fchmod, serve_fchmod(FRONT_RAW, INT(a[0]), UINT(a[1])))                                 \
	X(fchown, serve_fchown(FRONT_RAW, INT(a[0]), UINT(a[1]), UINT(a[2])))                     \
	X(copy_file_range, serve_copy_file_range(FRONT_RAW, INT(a[0]), PTR(a[1]), INT(a[2]),      \
						 PTR(a[3]), SIZE(a[4]), UINT(a[5])))              \
	X(newfstatat, serve_stat(INT(a[0]), PTR(a[1]), INT(a[3])))                                \
	X(statx, serve_stat(INT(a[0]), PTR(a[1]), INT(a[2])))                                     \
	X(truncate, serve_truncate(FRONT_RAW, PTR(a[0]), a[1]))                                   \
	X(utimensat, serve_utimensat(FRONT_RAW, INT(a[0]), PTR(a[1]), PTR(a[2]), INT(a[3])))      \
	X(fchmodat, serve_fchmodat(FRONT_RAW, INT(a[0]), PTR(a[1]), UINT(a[2]), 0))               \
	X(fchownat,                                                                               \
	  serve_fchownat(FRONT_RAW, INT(a[0]), PTR(a[1]), UINT(a[2]), UINT(a[3]), INT(a[4])))     \
	X(unlinkat, serve_unlinkat(FRONT_RAW, INT(a[0]), PTR(a[1]), INT(a[2])))                   \
	X(renameat, serve_rename(INT(a[0]), PTR(a[1]), INT(a[2]), PTR(a[3]), 0))                  \
	X(renameat2, serve_rename(INT(a[0]), PTR(a[1]), INT(a[2]), PTR(a[3]), UINT(a[4])))        \
	OLD_CALLS(X, a)

/* The calls that newer architectures lack. */
#ifdef SYS_open
#define OLD_CALLS(X, a)                                                                           \
	X(dup2, serve_dup2(INT(a[0]), INT(a[1])))                                                 \
	X(poll, serve_poll(FRONT_RAW, PTR(a[0]), SIZE(a[1]), INT(a[2])))                          \
	X(select, serve_select(FRONT_RAW, INT(a[0]), PTR(a[1]), PTR(a[2]), PTR(a[3]), PTR(a[4]))) \
	X(epoll_create, serve_epoll_create(FRONT_RAW, INT(a[0])))                                 \
	X(epoll_wait, serve_epoll_wait(FRONT_RAW, INT(a[0]), PTR(a[1]), INT(a[2]), INT(a[3])))    \
	X(open, serve_open(FRONT_RAW, PTR(a[0]), INT(a[1]), UINT(a[2])))                          \
	X(creat, serve_creat(FRONT_RAW, PTR(a[0]), UINT(a[1])))                                   \
	X(futimesat, serve_futimesat(FRONT_RAW, INT(a[0]), PTR(a[1]), PTR(a[2])))                 \
	X(utimes, serve_utimes(FRONT_RAW, PTR(a[0]), PTR(a[1])))                                  \
	X(utime, serve_utime(FRONT_RAW, PTR(a[0]), PTR(a[1])))                                    \
	X(chmod, serve_chmod(FRONT_RAW, PTR(a[0]), UINT(a[1])))                                   \
	X(chown, serve_chown(FRONT_RAW, PTR(a[0]), UINT(a[1]), UINT(a[2])))                       \
	X(lchown, serve_lchown(FRONT_RAW, PTR(a[0]), UINT(a[1]), UINT(a[2])))                     \
	X(unlink, serve_unlink(FRONT_RAW, PTR(a[0])))                                             \
	X(stat, serve_stat(AT_FDCWD, PTR(a[0]), 0))                                               \
	X(lstat, serve_stat(AT_FDCWD, PTR(a[0]), AT_SYMLINK_NOFOLLOW))                            \
	X(rename, serve_rename(AT_FDCWD, PTR(a[0]), AT_FDCWD, PTR(a[1]), 0))
#else
#define OLD_CALLS(X, a)
#endif

bool is_served_by_number(long number)
{
	switch (number) {
#define X(name, call) case SYS_##name:
		DISPATCHED_CALLS(X, NULL)
#undef X
		return true;
	default:
		return false;
	}
}

long serve_by_number(long number, const long *a)
{
	long result = USE_KERNEL;

	switch (number) {
#define X(name, call)            \
	case SYS_##name:         \
		result = (call); \
		break;
		/* NOLINTNEXTLINE(bugprone-branch-clone): some calls share a decision. */
		DISPATCHED_CALLS(X, a)
#undef X
	}
	return result;
}

long serve_process_call(long number, const long *a)
{
	switch (number) {
#ifdef SYS_fork
	case SYS_fork:
		return serve_clone(SYS_fork, a, 0, 0);
#endif
	case SYS_clone:
		return serve_clone(SYS_clone, a, SIZE(a[0]), SIZE(a[1]));
	case SYS_clone3:
		return serve_clone3(PTR(a[0]), SIZE(a[1]));
	case SYS_exit:
		return serve_exit();
	case SYS_exit_group:
		return serve_exit_group();
	case SYS_execve:
		return serve_execve(FRONT_RAW, PTR(a[0]), PTR(a[1]), PTR(a[2]));
	case SYS_execveat:
		return serve_execveat(FRONT_RAW, INT(a[0]), PTR(a[1]), PTR(a[2]), PTR(a[3]),
				      INT(a[4]));
	case SYS_setuid:
		return serve_setuid(FRONT_RAW, UINT(a[0]));
	case SYS_setreuid:
		return serve_setreuid(FRONT_RAW, UINT(a[0]), UINT(a[1]));
	case SYS_setresuid:
		return serve_setresuid(FRONT_RAW, UINT(a[0]), UINT(a[1]), UINT(a[2]));
	case SYS_setgid:
		return serve_setgid(FRONT_RAW, UINT(a[0]));
	case SYS_setregid:
		return serve_setregid(FRONT_RAW, UINT(a[0]), UINT(a[1]));
	case SYS_setresgid:
		return serve_setresgid(FRONT_RAW, UINT(a[0]), UINT(a[1]), UINT(a[2]));
	case SYS_setgroups:
		return serve_setgroups(FRONT_RAW, SIZE(a[0]), PTR(a[1]));
	case SYS_chroot:
		return serve_chroot(FRONT_RAW, PTR(a[0]));
	case SYS_unshare:
		return serve_unshare(FRONT_RAW, INT(a[0]));
	case SYS_setns:
		return serve_setns(FRONT_RAW, INT(a[0]), INT(a[1]));
	case SYS_capset:
		return serve_capset(FRONT_RAW, PTR(a[0]), PTR(a[1]));
	case SYS_landlock_restrict_self:
		return serve_landlock_restrict_self(INT(a[0]), UINT(a[1]));
	case SYS_seccomp:
		return serve_seccomp(a);
	case SYS_prctl:
		return serve_prctl(a);
	case SYS_getrlimit:
		return serve_getrlimit(FRONT_RAW, INT(a[0]), PTR(a[1]));
	case SYS_setrlimit:
		return serve_setrlimit(FRONT_RAW, INT(a[0]), PTR(a[1]));
	case SYS_prlimit64:
		return serve_prlimit64(FRONT_RAW, INT(a[0]), INT(a[1]), PTR(a[2]), PTR(a[3]));
	case SYS_sched_getaffinity:
		return serve_sched_getaffinity();
	case SYS_sched_setaffinity:
		return serve_sched_setaffinity(FRONT_RAW, INT(a[0]), SIZE(a[1]), PTR(a[2]));
	case SYS_rt_sigaction:
		return serve_rt_sigaction(INT(a[0]), PTR(a[1]), PTR(a[2]), SIZE(a[3]));
	case SYS_userfaultfd:
		return serve_userfaultfd();
	case SYS_io_setup:
		return serve_io_setup();
	case SYS_io_uring_setup:
		return serve_io_uring_setup(UINT(a[0]), PTR(a[1]));
	default:
		return USE_KERNEL;
	}
}
