#include "ctl/ask.h"

#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/base/log.h"

static void set_timeout(int fd, uint64_t timeout)
{
	struct timeval limit = { 0 };

	if (timeout != NEVER)
		limit = (struct timeval){ (time_t)(timeout / SECOND), (long)(timeout % SECOND) };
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

void ask_set_timeout(struct daemon_link *link, uint64_t timeout)
{
	set_timeout(link->fd, timeout);
}

int ask_try(int fd, struct control_message request, union reply *reply, struct fd_list *received)
{
	ssize_t size = message_send(fd, &request, control_finish_request(&request), NULL, 0);

	reply->message = (struct control_message){ 0 };
	if (size > 0)
		size = message_receive(fd, reply, sizeof(*reply), received, 0);
	if (size <= 0)
		return (int)size ?: -ECONNRESET;
	if (reply->message.version != PROTOCOL_VERSION)
		return -EPROTO;
	if (!control_reply_is_valid(&reply->message, (size_t)size) ||
	    reply->message.op != request.op)
		return -EBADMSG;
	if (request.op == CONTROL_STATS && (reply->message.length % sizeof(struct stat_record) ||
					    !stat_list_is_valid(stats_of_reply(reply))))
		return -EBADMSG;
	return 0;
}

bool ask_on(struct daemon_link *link, struct control_message request, union reply *reply,
	    struct fd_list *received)
{
	int error = ask_try(link->fd, request, reply, received);

	if (error == -EPROTO)
		return fail(
			"acceld speaks protocol %u and accelctl %u; use the two from one release",
			reply->message.version, PROTOCOL_VERSION);
	if (error == -EBADMSG)
		return fail("acceld at %s sent a malformed reply; look at its log", link->path);
	return !error || fail("acceld at %s does not answer; look at its log", link->path);
}

bool ask_stats(struct daemon_link *link, union reply *reply)
{
	return ask_on(link, (struct control_message){ .op = CONTROL_STATS }, reply, NULL);
}

bool ask_try_interface(int fd, uint32_t id, struct interface_report *report)
{
	union reply reply;

	if (ask_try(fd, (struct control_message){ .op = CONTROL_INTERFACE, .id = id }, &reply,
		    NULL) ||
	    reply.message.result)
		return false;
	*report = reply.message.interface;
	report->name[sizeof(report->name) - 1] = report->why[sizeof(report->why) - 1] = '\0';
	return true;
}

bool ask(const char *path, enum control_op op, union reply *reply)
{
	struct daemon_link link;
	bool answered = ask_open(&link, path) &&
			ask_on(&link, (struct control_message){ .op = op }, reply, NULL);

	ask_close(&link);
	return answered;
}
