/*
 * Preloaded into acceld, this acts as a kernel that is short of TCP memory. The real limit,
 * net.ipv4.tcp_mem, belongs to the whole machine. While the file `tcp-memory` exists in the working
 * directory, a TCP socket's queues together take no more bytes than the number in that file.
 */
#include <errno.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

static size_t limit(void)
{
	FILE *file = fopen("tcp-memory", "re");
	char text[32] = "";

	if (!file)
		return SIZE_MAX;
	if (!fgets(text, sizeof(text), file))
		text[0] = '\0';
	fclose(file);
	return strtoul(text, NULL, 10);
}

__attribute__((visibility("default"))) ssize_t send(int fd, const void *bytes, size_t length,
						    int flags)
{
	int unread, queued, queue = TCP_NO_QUEUE;
	socklen_t size = sizeof(int);

	/* Only TCP sockets answer SIOCOUTQNSD. */
	if (!ioctl(fd, SIOCINQ, &unread) && !ioctl(fd, SIOCOUTQNSD, &queued) &&
	    !ioctl(fd, SIOCOUTQ, &queued) && (size_t)unread + (size_t)queued + length > limit()) {
		getsockopt(fd, IPPROTO_TCP, TCP_REPAIR_QUEUE, &queue, &size);
		errno = queue == TCP_RECV_QUEUE ? ENOBUFS : EAGAIN;
		return -1;
	}
	return sendto(fd, bytes, length, flags, NULL, 0);
}
