/* Small helpers for kernel sockets. */
#ifndef ACCEL_SOCKETS_H
#define ACCEL_SOCKETS_H

#include <sys/un.h>

/* Removes a socket file that nobody listens on. Any other file stays. */
void remove_stale_socket(const struct sockaddr_un *address);

/* Returns an integer option at SOL_SOCKET, or -1. */
int socket_option(int fd, int name);

#endif
