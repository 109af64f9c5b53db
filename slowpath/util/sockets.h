/* Small helpers for kernel sockets. */
#ifndef ACCEL_SOCKETS_H
#define ACCEL_SOCKETS_H

#include <linux/tcp.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "common/wire/kernel_states.h"

/* Removes a socket file that nobody listens on. Any other file stays. */
void remove_stale_socket(const struct sockaddr_un *address);

/* Returns an integer option at SOL_SOCKET, or -1. */
int socket_option(int fd, int name);
bool socket_get(int fd, int level, int name, void *value, socklen_t size);
/* Sets an integer option. */
bool socket_set(int fd, int level, int name, int value);

/* Ends the connection of any TCP socket with a reset, which frees its tuple. */
bool socket_disconnect(int fd);

/* Returns false unless @fd is a TCP socket of IPv4 or IPv6. */
bool socket_read_tcp_info(int fd, struct tcp_info *info);

/* Sets SO_SNDBUF, beyond net.core.wmem_max if acceld may. */
void socket_force_send_buffer(int fd, int bytes);

#endif
