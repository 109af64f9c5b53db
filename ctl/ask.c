#include "ctl/ask.h"

#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/base/log.h"

static void set_timeout(int fd, uint64_t patience)
{
	struct timeval limit = { 0 };

	if (patience != NEVER)
		limit = (struct timeval){ (time_t)(patience / SECOND), (long)(patience % SECOND) };
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
}

int ask_try_connect(const char *path)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int fd, error;

	if ((size_t)snprintf(address.sun_path, sizeof(address.sun_path), "%s", path) >=
	    sizeof(address.sun_path))
		return -ENAMETOOLONG;
	fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return -errno;
	set_timeout(fd, ASK_TIMEOUT);
	if (!connect(fd, (struct sockaddr *)&address, sizeof(address)))
		return fd;
	error = errno;
	close(fd);
	return -error;
}

bool ask_open(struct daemon_link *link, const char *path)
{
	*link = (struct daemon_link){ path, ask_try_connect(path) };
	if (link->fd == -ENAMETOOLONG)
		return fail("the socket path %s is too long; use at most 107 characters", path);
	if (link->fd < 0)
		return fail("cannot reach acceld at %s: %s; %s", path, strerror(-link->fd),
			    link->fd == -EACCES
				    ? "run as root, or join acceld's group"
				    : "start acceld, or set ACCEL_SOCKET to its socket");
	return true;
}

void ask_close(struct daemon_link *link)
{
	if (link->fd >= 0)
		close(link->fd);
	link->fd = -1;
}

void ask_set_timeout(struct daemon_link *link, uint64_t patience)
{
	set_timeout(link->fd, patience);
}

bool ask_on(struct daemon_link *link, struct control_message *message, const struct fd_list *sent,
	    struct fd_list *received)
{
	ssize_t got;

	message->version = PROTOCOL_VERSION;
	got = message_send(link->fd, message, sizeof(*message), sent, 0);
	if (got > 0)
		got = message_receive(link->fd, message, sizeof(*message), received, 0);
	if (got <= 0)
		return fail("acceld at %s does not answer; look at its log", link->path);
	if (message->version != PROTOCOL_VERSION || got != sizeof(*message))
		return fail(
			"acceld speaks protocol %u and accelctl %u; use the two from one release",
			message->version, PROTOCOL_VERSION);
	return true;
}

bool ask(const char *path, enum control_op op, struct control_message *reply)
{
	struct daemon_link link;
	bool answered;

	*reply = (struct control_message){ .op = op };
	answered = ask_open(&link, path) && ask_on(&link, reply, NULL, NULL);
	ask_close(&link);
	return answered;
}
