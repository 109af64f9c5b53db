/* Opening, naming and configuring sockets. */
#include "shim/hooks/hook.h"
#include "shim/process/descriptors.h"
#include "shim/process/process.h"
#include "shim/socket/wait/epoll.h"

int socket(int family, int type, int protocol)
{
	int fd = NEW_FD(REAL(socket)(family, type, protocol));

	if (fd < 0)
		return fd;
	/* Its rings pin memory that the process's status does not show. */
	if (family == AF_XDP)
		elide_forbid(REFUSED_pinned);
	if ((family == AF_INET || family == AF_INET6) &&
	    (type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)) == SOCK_STREAM &&
	    (!protocol || protocol == IPPROTO_TCP) && process_wants_sockets()) {
		process_lock();
		sock_create(fd, family, type & SOCK_NONBLOCK);
		process_unlock();
	} else {
		fd_forget(fd);
	}
	return fd;
}

int bind(int fd, __CONST_SOCKADDR_ARG address, socklen_t length)
{
	ON_SOCKET(fd, FILE_CONNECTION, sock_has_left(sock) ? USE_KERNEL : -EINVAL)
	return REAL(bind)(fd, address, length);
}

int listen(int fd, int backlog)
{
	ON_SOCKET(fd, FILE_SOCKET, sock_listen(sock, fd, backlog))
	return REAL(listen)(fd, backlog);
}

static int accepted_by_kernel(int listener, int fd)
{
	struct sock *fresh = as_sock(file_peek(listener, FILE_FRESH));

	if (fd >= 0 && file_peek(listener, FILE_SOCKET))
		note_kernel_accept(fd);
	if (fd >= 0 && fresh && fresh->awaits_daemon)
		listener_promote(listener);
	return fd;
}

static int accept_once(int fd, __SOCKADDR_ARG address, socklen_t *length)
{
	ON_SOCKET_OR_CANCEL(fd, FILE_LISTENER,
			    sock_accept(sock, fd, address.__sockaddr__, length, 0))
	return accepted_by_kernel(fd, REAL(accept)(fd, address, length));
}

int accept(int fd, __SOCKADDR_ARG address, socklen_t *length)
{
	return NEW_FD(accept_once(fd, address, length));
}

static int accept4_once(int fd, __SOCKADDR_ARG address, socklen_t *length, int flags)
{
	ON_SOCKET_OR_CANCEL(fd, FILE_LISTENER,
			    sock_accept(sock, fd, address.__sockaddr__, length, flags))
	return accepted_by_kernel(fd, REAL(accept4)(fd, address, length, flags));
}

int accept4(int fd, __SOCKADDR_ARG address, socklen_t *length, int flags)
{
	return NEW_FD(accept4_once(fd, address, length, flags));
}

int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t length)
{
	int result;

	ON_SOCKET_OR_CANCEL(fd, FILE_SOCKET, sock_connect(sock, fd, address.__sockaddr__, length))
	result = REAL(connect)(fd, address, length);
	if (file_peek(fd, FILE_FRESH))
		note_kernel_connect(fd, result ? errno : 0);
	note_kernel_activity();
	return result;
}

int shutdown(int fd, int how)
{
	int result;

	ON_SOCKET(fd, FILE_ACCELERATED, sock_shutdown(sock, fd, how))
	result = REAL(shutdown)(fd, how);
	note_kernel_activity();
	return result;
}

int getsockname(int fd, __SOCKADDR_ARG address, socklen_t *length)
{
	ON_SOCKET(fd, FILE_CONNECTION, sock_get_name(sock, false, address.__sockaddr__, length))
	return REAL(getsockname)(fd, address, length);
}

int getpeername(int fd, __SOCKADDR_ARG address, socklen_t *length)
{
	ON_SOCKET(fd, FILE_CONNECTION, sock_get_name(sock, true, address.__sockaddr__, length))
	return REAL(getpeername)(fd, address, length);
}

int setsockopt(int fd, int level, int name, const void *value, socklen_t length)
{
	ON_SOCKET(fd, FILE_SOCKET, sock_set_option(sock, fd, level, name, value, length))
	return REAL(setsockopt)(fd, level, name, value, length);
}

int getsockopt(int fd, int level, int name, void *value, socklen_t *length)
{
	ON_SOCKET(fd, FILE_SOCKET, sock_get_option(sock, fd, level, name, value, length))
	return REAL(getsockopt)(fd, level, name, value, length);
}

int sockatmark(int fd)
{
	ON_SOCKET(fd, FILE_CONNECTION, sock_has_left(sock) ? USE_KERNEL : 0)
	return REAL(sockatmark)(fd);
}
