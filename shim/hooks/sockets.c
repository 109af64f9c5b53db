/* Opening, naming and configuring sockets. */
#include "shim/hooks/serve.h"
#include "shim/process/descriptors.h"
#include "shim/process/process.h"
#include "shim/runtime/probe.h"
#include "shim/socket/wait/epoll.h"

long serve_socket(enum front front, int family, int type, int protocol)
{
	int fd = NEW_FD(PASS_ON(front, socket, family, type, protocol));

	if (fd < 0)
		return fd;
	/* An XDP socket's rings pin memory, which /proc/self/status does not show. */
	if (family == AF_XDP)
		process_pins_memory();
	if ((family == AF_INET || family == AF_INET6) &&
	    (type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)) == SOCK_STREAM &&
	    (!protocol || protocol == IPPROTO_TCP) && process_wants_socket(fd)) {
		process_lock();
		sock_create(fd, family, type & SOCK_NONBLOCK);
		process_unlock();
	} else {
		fd_forget(fd);
	}
	return fd;
}

EXPORT int socket(int family, int type, int protocol)
{
	return (int)libc_result(serve_socket(FRONT_LIBC, family, type, protocol));
}

/* bind() must fail on a connection, but could succeed on its placeholder socket. */
INLINED long serve_bind(int fd)
{
	return WITH_SOCKET(sock, fd, FILE_CONNECTION, sock_has_left(sock) ? USE_KERNEL : -EINVAL);
}

EXPORT int bind(int fd, __CONST_SOCKADDR_ARG address, socklen_t length)
{
	return SERVED_OR(serve_bind(fd), REAL(bind)(fd, address, length));
}

INLINED long serve_listen(int fd, int backlog)
{
	return WITH_SOCKET(sock, fd, FILE_SOCKET, sock_listen(sock, fd, backlog));
}

EXPORT int listen(int fd, int backlog)
{
	return SERVED_OR(serve_listen(fd, backlog), REAL(listen)(fd, backlog));
}

/* One attempt at accept4(), or at accept() if @number is that call's. */
ALWAYS_INLINE long accept_once(enum front front, long number, int listener,
			       struct sockaddr *address, socklen_t *length, int flags)
{
	long fd = WITH_SOCKET_OR_CANCEL(front, sock, listener, FILE_LISTENER,
					sock_accept(sock, listener, address, length, flags));
	struct sock *fresh;

	if (fd >= 0 && !file_peek((int)fd, FILE_CONNECTION))
		tracked_accepted((int)fd, flags, listener);
	if (fd != USE_KERNEL)
		return fd;
	fd = number == SYS_accept ? PASS_ON(front, accept, listener, address, length)
				  : PASS_ON(front, accept4, listener, address, length, flags);
	fresh = as_sock(file_peek(listener, FILE_FRESH));
	if (fd >= 0 && file_peek(listener, FILE_SOCKET))
		note_kernel_accept((int)fd);
	/* A listener that was inherited or passed is not in the table, and may be of any family. */
	if (fd >= 0 && process_wants_socket((int)fd))
		tracked_accepted((int)fd, flags, listener);
	if (fd >= 0 && fresh && fresh->awaits_daemon && session_takes_short_cut())
		listener_promote(listener);
	return fd;
}

long serve_accept(enum front front, int fd, struct sockaddr *address, socklen_t *length)
{
	return NEW_FD(accept_once(front, SYS_accept, fd, address, length, 0));
}

EXPORT int accept(int fd, __SOCKADDR_ARG address, socklen_t *length)
{
	return (int)libc_result(serve_accept(FRONT_LIBC, fd, address.__sockaddr__, length));
}

long serve_accept4(enum front front, int fd, struct sockaddr *address, socklen_t *length, int flags)
{
	return NEW_FD(accept_once(front, SYS_accept4, fd, address, length, flags));
}

EXPORT int accept4(int fd, __SOCKADDR_ARG address, socklen_t *length, int flags)
{
	return (int)libc_result(serve_accept4(FRONT_LIBC, fd, address.__sockaddr__, length, flags));
}

long serve_connect(enum front front, int fd, const struct sockaddr *address, socklen_t length)
{
	long result = WITH_SOCKET_OR_CANCEL(front, sock, fd, FILE_SOCKET,
					    sock_connect(sock, fd, address, length));

	if (result != USE_KERNEL)
		return result;
	/* AF_UNSPEC dissolves a connection. */
	if (file_peek(fd, FILE_TRACKED) && probe_can_read(address, sizeof(address->sa_family)) &&
	    address->sa_family == AF_UNSPEC)
		connection_escape(fd, REASON_call);
	result = PASS_ON(front, connect, fd, address, length);
	if (file_peek(fd, FILE_FRESH))
		note_kernel_connect(fd, (int)-result);
	note_kernel_activity();
	return result;
}

EXPORT int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t length)
{
	return (int)libc_result(serve_connect(FRONT_LIBC, fd, address.__sockaddr__, length));
}

long serve_shutdown(enum front front, int fd, int how)
{
	long result = ON_EITHER_SIDE(
		fd, WITH_SOCKET(sock, fd, FILE_ACCELERATED, sock_shutdown(sock, fd, how)),
		tracked_shutdown(fd, how));

	if (result != USE_KERNEL)
		return result;
	result = PASS_ON(front, shutdown, fd, how);
	note_kernel_activity();
	return result;
}

EXPORT int shutdown(int fd, int how)
{
	return (int)libc_result(serve_shutdown(FRONT_LIBC, fd, how));
}

INLINED long serve_getsockname(int fd, struct sockaddr *address, socklen_t *length)
{
	return WITH_SOCKET(sock, fd, FILE_CONNECTION, sock_get_name(sock, false, address, length));
}

EXPORT int getsockname(int fd, __SOCKADDR_ARG address, socklen_t *length)
{
	return SERVED_OR(serve_getsockname(fd, address.__sockaddr__, length),
			 REAL(getsockname)(fd, address, length));
}

INLINED long serve_getpeername(int fd, struct sockaddr *address, socklen_t *length)
{
	return WITH_SOCKET(sock, fd, FILE_CONNECTION, sock_get_name(sock, true, address, length));
}

EXPORT int getpeername(int fd, __SOCKADDR_ARG address, socklen_t *length)
{
	return SERVED_OR(serve_getpeername(fd, address.__sockaddr__, length),
			 REAL(getpeername)(fd, address, length));
}

INLINED long serve_setsockopt(int fd, int level, int name, const void *value, socklen_t length)
{
	return ON_EITHER_SIDE(fd,
			      WITH_SOCKET(sock, fd, FILE_SOCKET,
					  sock_set_option(sock, fd, level, name, value, length)),
			      tracked_set_option(fd, level, name, value, length));
}

EXPORT int setsockopt(int fd, int level, int name, const void *value, socklen_t length)
{
	return SERVED_OR(serve_setsockopt(fd, level, name, value, length),
			 REAL(setsockopt)(fd, level, name, value, length));
}

INLINED long serve_getsockopt(int fd, int level, int name, void *value, socklen_t *length)
{
	return ON_EITHER_SIDE(fd,
			      WITH_SOCKET(sock, fd, FILE_SOCKET,
					  sock_get_option(sock, fd, level, name, value, length)),
			      tracked_get_option(fd, level, name, value, length));
}

EXPORT int getsockopt(int fd, int level, int name, void *value, socklen_t *length)
{
	return SERVED_OR(serve_getsockopt(fd, level, name, value, length),
			 REAL(getsockopt)(fd, level, name, value, length));
}

/* libc's makes an ioctl() that no hook sees. An accelerated connection has no urgent data. */
EXPORT int sockatmark(int fd)
{
	long result = WITH_SOCKET(sock, fd, FILE_CONNECTION, sock_has_left(sock) ? USE_KERNEL : 0);

	return SERVED_OR(result, REAL(sockatmark)(fd));
}
