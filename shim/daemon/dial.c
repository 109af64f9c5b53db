#include "shim/daemon/dial.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "shim/runtime/report.h"

/*
 * The time-out of a connection's first request, in seconds. acceld answers in microseconds, so one
 * that takes this long counts as absent. Later requests have no time-out: if we gave one up, acceld
 * might still go on to use a socket or endpoint that we had freed.
 */
#define ATTACH_TIMEOUT_S 2

static void set_timeouts(int fd, long seconds)
{
	const struct timeval limit = { seconds, 0 };

	sys(SYS_setsockopt, fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
	sys(SYS_setsockopt, fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
}

void dial_clear_timeouts(int control)
{
	set_timeouts(control, 0);
}

ssize_t dial_send(int control, struct control_message *message, int fd)
{
	const struct fd_list shown = { fd >= 0, { fd } };

	return message_send(control, message, control_finish_request(message), &shown, 0);
}

static int receive_reply(int control, struct control_message *message, struct fd_list *received)
{
	ssize_t length = message_receive(control, message, sizeof(*message), received, 0);

	if (length <= 0)
		return length == -EAGAIN ? -ETIMEDOUT : (int)length ?: -ECONNRESET;
	if (message->version == PROTOCOL_VERSION && message->op == CONTROL_DRAINING)
		return -ESHUTDOWN;
	return control_reply_is_valid(message, (size_t)length) ? 0 : -EPROTO;
}

int dial_exchange(int control, struct control_message *message, int fd, struct fd_list *received)
{
	ssize_t length = dial_send(control, message, fd);

	if (length < 0)
		return length == -EAGAIN ? -ETIMEDOUT : (int)length;
	return receive_reply(control, message, received);
}

/*
 * Sends a marked CONTROL_SYNC and reads up to its reply, since acceld answers in order. The mark is
 * an `echo` of 1, which the reply repeats.
 */
int dial_discard_replies(int control)
{
	struct control_message message = { .op = CONTROL_SYNC, .echo = 1 };
	int error = dial_exchange(control, &message, -1, NULL);

	while (!error && !(message.op == CONTROL_SYNC && message.echo))
		error = receive_reply(control, &message, NULL);
	return error;
}

static int dial(const struct sockaddr_un *address, socklen_t size, int flags)
{
	int fd = (int)sys(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | flags, 0), result;

	if (fd < 0)
		return fd;
	set_timeouts(fd, ATTACH_TIMEOUT_S);
	do
		result = (int)sys(SYS_connect, fd, address, size);
	while (result == -EINTR);
	if (result)
		sys(SYS_close, fd);
	return result == -EAGAIN ? -ETIMEDOUT : result ?: fd;
}

static int dial_path(int flags)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	size_t length = strlen(settings.socket);

	if (length >= sizeof(address.sun_path))
		return -ENAMETOOLONG;
	memcpy(address.sun_path, settings.socket, length);
	return dial(&address, sizeof(address), flags);
}

uid_t dial_peer_user(int control)
{
	struct ucred peer = { .uid = UNMAPPED_USER };
	socklen_t size = sizeof(peer);

	sys(SYS_getsockopt, control, SOL_SOCKET, SO_PEERCRED, &peer, &size);
	return peer.uid;
}

/*
 * Connects by the socket's path, or else by its abstract name. Any user can bind an abstract name,
 * and would be sent our arena, so that peer must run as the same user as our last acceld.
 */
static int dial_path_or_name(uid_t daemons_user, int flags)
{
	struct sockaddr_un address;
	int error = dial_path(flags), fd;

	if (error >= 0 || error == -ETIMEDOUT || daemons_user == UNMAPPED_USER)
		return error;
	fd = dial(&address, rejoin_address(&address, settings.socket), flags);
	if (fd >= 0 && dial_peer_user(fd) == daemons_user)
		return fd;
	if (fd >= 0)
		sys(SYS_close, fd);
	return fd == -ETIMEDOUT ? fd : error;
}

/*
 * Makes the first request on the new connection @control, and returns @control. On failure it
 * closes the connection and returns a negative errno. If @control is a negative errno, it returns
 * that.
 */
static int open_with(int control, struct control_message *message, int fd, struct fd_list *received)
{
	int result;

	if (control < 0)
		return control;
	result = dial_exchange(control, message, fd, received) ?: message->result;
	if (result)
		sys(SYS_close, control);
	return result ?: control;
}

int dial_daemon(struct control_message *message, struct fd_list *received)
{
	return open_with(dial_path(0), message, -1, received);
}

int dial_by_entry(int entry, struct control_message *message, struct fd_list *received)
{
	set_timeouts(entry, ATTACH_TIMEOUT_S);
	return open_with((int)sys(SYS_fcntl, entry, F_DUPFD_CLOEXEC, 0), message, -1, received);
}

void dial_hang_up(int control)
{
	struct control_message unread;

	set_timeouts(control, ATTACH_TIMEOUT_S);
	sys(SYS_shutdown, control, SHUT_WR);
	while (message_receive(control, &unread, sizeof(unread), NULL, 0) > 0)
		continue;
}

int dial_to_rejoin(struct control_message *message, int arena_fd, struct fd_list *received)
{
	return open_with(dial_path_or_name(session.daemons_user, 0), message, arena_fd, received);
}

int dial_without_waiting(uid_t daemons_user)
{
	return dial_path_or_name(daemons_user, SOCK_NONBLOCK);
}

int session_probe(void)
{
	/* Any acceld answers this, also one that is drained or has no fast path yet. */
	struct control_message message = { .op = CONTROL_PLACEMENT };
	int fd = dial_daemon(&message, NULL);

	if (fd >= 0)
		sys(SYS_close, fd);
	return min_of(fd, 0);
}

int session_fetch_fault_device(void)
{
	struct control_message message = { .op = CONTROL_USERFAULTFD };
	struct fd_list fds = { 0 };
	int control = dial_daemon(&message, &fds);

	if (control >= 0) {
		sys(SYS_close, control);
		if (fds.count == 1)
			return fds.fds[0];
	}
	fd_list_close(&fds);
	/* A reply with no descriptor means that the kernel had no free number to give it. */
	return control < 0 ? control : -EMFILE;
}

const char *session_error_text(int error)
{
	if (error == -EPROTO)
		return "it is of another version; restart whichever of the two is older";
	if (error == -EACCES)
		return "permission denied; add this user to acceld's group";
	if (error == -EDQUOT)
		return "this user is at its limit on memory; raise acceld's user-memory";
	if (error == -ENOENT || error == -ECONNREFUSED)
		return "nothing listens there; start acceld, or set ACCEL_SOCKET";
	if (error == CONTROL_OTHER_NAMESPACE)
		return "it serves another network namespace; run an acceld in this one";
	if (error == -ESHUTDOWN)
		return "it is stopping, or has been drained";
	return strerrordesc_np(-error);
}
