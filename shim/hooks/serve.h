/* The function that decides each system call. hook.h says what they return. */
#ifndef ACCEL_SHIM_SERVE_H
#define ACCEL_SHIM_SERVE_H

#include <linux/capability.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/socket.h>

#include "shim/hooks/hook.h"

struct clone_args;
struct open_how;
struct utimbuf;

/* The last argument of pselect6(). */
struct sized_mask {
	const sigset_t *signals;
	size_t size;
};

/* dispatch.c */
bool is_served_by_number(long number);
/* Decides the system call @number, whose six arguments are at @a. */
long serve_by_number(long number, const long *a);
/* The same for all other numbers. It acts on the calls that change the process itself. */
long serve_process_call(long number, const long *a);

/* sockets.c */
long serve_socket(enum front front, int family, int type, int protocol);
long serve_bind(int fd);
long serve_listen(int fd, int backlog);
long serve_accept(enum front front, int fd, struct sockaddr *address, socklen_t *length);
long serve_accept4(enum front front, int fd, struct sockaddr *address, socklen_t *length,
		   int flags);
long serve_connect(enum front front, int fd, const struct sockaddr *address, socklen_t length);
long serve_shutdown(enum front front, int fd, int how);
long serve_getsockname(int fd, struct sockaddr *address, socklen_t *length);
long serve_getpeername(int fd, struct sockaddr *address, socklen_t *length);
long serve_setsockopt(int fd, int level, int name, const void *value, socklen_t length);
long serve_getsockopt(int fd, int level, int name, void *value, socklen_t *length);

/* receive.c */
long serve_read(enum front front, int fd, void *buffer, size_t length);
long serve_readv(enum front front, int fd, const struct iovec *iov, int count);
long serve_pread64(enum front front, int fd, void *buffer, size_t length, off_t offset);
long serve_preadv(enum front front, int fd, const struct iovec *iov, int count, off_t offset);
long serve_preadv2(enum front front, int fd, const struct iovec *iov, int count, off_t offset,
		   int flags);
long serve_recvfrom(enum front front, int fd, void *buffer, size_t length, int flags,
		    struct sockaddr *address, socklen_t *address_length);
long serve_recvmsg(enum front front, int fd, struct msghdr *message, int flags);
long serve_recvmmsg(enum front front, int fd, struct mmsghdr *messages, unsigned count, int flags,
		    struct timespec *timeout);

/* send.c */
long serve_write(enum front front, int fd, const void *buffer, size_t length);
long serve_writev(enum front front, int fd, const struct iovec *iov, int count);
long serve_pwrite64(enum front front, int fd, const void *buffer, size_t length, off_t offset);
long serve_pwritev(enum front front, int fd, const struct iovec *iov, int count, off_t offset);
long serve_pwritev2(enum front front, int fd, const struct iovec *iov, int count, off_t offset,
		    int flags);
long serve_sendmsg(enum front front, int fd, const struct msghdr *message, int flags);
long serve_sendto(enum front front, int fd, const void *buffer, size_t length, int flags,
		  const struct sockaddr *address, socklen_t address_length);
long serve_sendmmsg(enum front front, int fd, struct mmsghdr *messages, unsigned count, int flags);
long serve_sendfile(enum front front, int to, int from, off_t *offset, size_t count);
long serve_splice(enum front front, int from, off_t *from_offset, int to, off_t *to_offset,
		  size_t count, unsigned flags);

/* descriptors.c */
long serve_close(enum front front, int fd);
long serve_close_range(unsigned first, unsigned last, int flags);
long serve_dup(int fd);
long serve_dup2(int fd, int target);
long serve_dup3(int fd, int target, int flags);
long serve_fcntl(enum front front, int fd, int command, long argument);
long serve_ioctl(enum front front, int fd, unsigned long request, int *argument);

/* waits.c */
long serve_poll(enum front front, struct pollfd *entries, nfds_t count, int milliseconds);
long serve_ppoll(enum front front, struct pollfd *entries, nfds_t count, struct timespec *timeout,
		 const sigset_t *mask);
long serve_select(enum front front, int count, fd_set *readable, fd_set *writable, fd_set *urgent,
		  struct timeval *timeout);
long serve_pselect6(enum front front, int count, fd_set *readable, fd_set *writable, fd_set *urgent,
		    struct timespec *timeout, const struct sized_mask *mask);
long serve_epoll_create(enum front front, int size);
long serve_epoll_create1(enum front front, int flags);
long serve_epoll_ctl(enum front front, int set, int op, int fd, struct epoll_event *event);
long serve_epoll_wait(enum front front, int set, struct epoll_event *events, int room,
		      int milliseconds);
long serve_epoll_pwait(enum front front, int set, struct epoll_event *events, int room,
		       int milliseconds, const sigset_t *mask);
long serve_epoll_pwait2(enum front front, int set, struct epoll_event *events, int room,
			const struct timespec *timeout, const sigset_t *mask);

/* memory.c */
long serve_mprotect(enum front front, void *address, size_t length, int protection);
long serve_pkey_mprotect(enum front front, void *address, size_t length, int protection, int key);
long serve_mlock(const void *address, size_t length);
long serve_mlockall(int flags);
long serve_madvise(enum front front, void *address, size_t length, int advice);
long serve_munmap(enum front front, void *address, size_t length);
long serve_mmap(enum front front, void *address, size_t length, int protection, int flags, int fd,
		off_t offset);
long serve_mremap(enum front front, void *address, size_t length, size_t new_length, int flags,
		  void *target);
long serve_shmat(enum front front, int id, const void *address, int flags);
long serve_sigaltstack(enum front front, const stack_t *stack, stack_t *old);
long serve_userfaultfd(void);

/* opens.c */
long serve_open(enum front front, const char *path, int flags, mode_t mode);
long serve_openat(enum front front, int directory, const char *path, int flags, mode_t mode);
long serve_openat2(int directory, const char *path, const struct open_how *how, size_t size);
long serve_creat(enum front front, const char *path, mode_t mode);

/* files.c */
long serve_fsync(int fd);
long serve_fdatasync(int fd);
long serve_syncfs(void);
long serve_look_at_fd(int fd);
long serve_ftruncate(enum front front, int fd, off_t size);
long serve_fallocate(enum front front, int fd, int mode, off_t offset, off_t length);
long serve_fchmod(enum front front, int fd, mode_t mode);
long serve_fchown(enum front front, int fd, uid_t user, gid_t group);
long serve_copy_file_range(enum front front, int from, off_t *from_offset, int to, off_t *to_offset,
			   size_t length, unsigned flags);

/* paths.c */
long serve_stat(int directory, const char *path, int flags);
long serve_truncate(enum front front, const char *path, off_t size);
long serve_utimensat(enum front front, int directory, const char *path,
		     const struct timespec times[2], int flags);
long serve_futimesat(enum front front, int directory, const char *path,
		     const struct timeval times[2]);
long serve_utimes(enum front front, const char *path, const struct timeval times[2]);
long serve_utime(enum front front, const char *path, const struct utimbuf *times);
long serve_chmod(enum front front, const char *path, mode_t mode);
long serve_fchmodat(enum front front, int directory, const char *path, mode_t mode, int flags);
long serve_chown(enum front front, const char *path, uid_t user, gid_t group);
long serve_lchown(enum front front, const char *path, uid_t user, gid_t group);
long serve_fchownat(enum front front, int directory, const char *path, uid_t user, gid_t group,
		    int flags);
long serve_unlink(enum front front, const char *path);
long serve_unlinkat(enum front front, int directory, const char *path, int flags);
long serve_rename(int from_directory, const char *from, int to_directory, const char *to,
		  unsigned flags);

/* process.c */
/* For fork, clone or clone3, by @number. @flags and @stack are taken from its five @arguments. */
long serve_clone(long number, const long *arguments, uint64_t flags, uint64_t stack);
long serve_clone3(const struct clone_args *request, size_t size);
long serve_exit(void);
long serve_exit_group(void);

/* exec.c */
long serve_execve(enum front front, const char *path, char *const argv[], char *const envp[]);
long serve_execveat(enum front front, int fd, const char *path, char *const argv[],
		    char *const envp[], int flags);

/* confine.c */
long serve_setuid(enum front front, uid_t user);
long serve_setreuid(enum front front, uid_t real, uid_t effective);
long serve_setresuid(enum front front, uid_t real, uid_t effective, uid_t saved);
long serve_setgid(enum front front, gid_t group);
long serve_setregid(enum front front, gid_t real, gid_t effective);
long serve_setresgid(enum front front, gid_t real, gid_t effective, gid_t saved);
long serve_setgroups(enum front front, size_t count, const gid_t *groups);
long serve_chroot(enum front front, const char *path);
long serve_unshare(enum front front, int flags);
long serve_setns(enum front front, int fd, int kind);
long serve_capset(enum front front, cap_user_header_t header, cap_user_data_t data);
long serve_landlock_restrict_self(int ruleset, unsigned flags);
/* These two take the call's five arguments. */
long serve_seccomp(const long *arguments);
long serve_prctl(const long *arguments);

/* limits.c */
long serve_getrlimit(enum front front, int resource, struct rlimit *limit);
long serve_setrlimit(enum front front, int resource, const struct rlimit *limit);
long serve_prlimit64(enum front front, pid_t pid, int resource, const struct rlimit *limit,
		     struct rlimit *old);

/* affinity.c */
long serve_sched_getaffinity(void);
long serve_sched_setaffinity(enum front front, pid_t id, size_t size, const cpu_set_t *cpus);

/* signals.c */
long serve_rt_sigaction(int number, const void *action, void *old, size_t mask_size);

/* escapes.c */
long serve_io_setup(void);
long serve_io_uring_setup(unsigned entries, void *parameters);

#endif
