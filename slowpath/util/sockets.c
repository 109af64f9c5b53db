#include "slowpath/util/sockets.h"

#include <errno.h>
#include <netinet/in.h>
#include <sys/stat.h>
#include <unistd.h>

void remove_stale_socket(const struct sockaddr_un *address)
{
	/* A live socket of another type refuses with EPROTOTYPE, and never hears of this one. */
	int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct stat status;

	if (probe < 0)
		return;
	if (!lstat(address->sun_path, &status) && S_ISSOCK(status.st_mode) &&
	    connect(probe, (const struct sockaddr *)address, sizeof(*address)) &&
	    errno == ECONNREFUSED)
		unlink(address->sun_path);
	close(probe);
}

bool socket_get(int fd, int level, int name, void *value, socklen_t size)
{
	return !getsockopt(fd, level, name, value, &size);
}

bool socket_set(int fd, int level, int name, int value)
{
	return !setsockopt(fd, level, name, &value, sizeof(value));
}

bool socket_disconnect(int fd)
{
	const struct sockaddr nowhere = { .sa_family = AF_UNSPEC };

	return !connect(fd, &nowhere, sizeof(nowhere));
}

int socket_option(int fd, int name)
{
	int value;

	return socket_get(fd, SOL_SOCKET, name, &value, sizeof(value)) ? value : -1;
}

bool socket_read_tcp_info(int fd, struct tcp_info *info)
{
	int family = socket_option(fd, SO_DOMAIN);

	/* A raw socket can have this protocol too, but it has no TCP_INFO. */
	return (family == AF_INET || family == AF_INET6) &&
	       socket_option(fd, SO_PROTOCOL) == IPPROTO_TCP &&
	       socket_get(fd, IPPROTO_TCP, TCP_INFO, info, sizeof(*info));
}

void socket_force_send_buffer(int fd, int bytes)
{
	if (setsockopt(fd, SOL_SOCKET, SO_SNDBUFFORCE, &bytes, sizeof(bytes)))
		setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &bytes, sizeof(bytes));
}
