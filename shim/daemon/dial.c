#include "shim/daemon/dial.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include "shim/runtime/report.h"

/* ACCEL_REQUIRE ends the program if acceld does not answer, so it gives acceld more time. */
#define PROBE_WAIT (2 * SECOND)

ssize_t dial_send(int control, struct control_message *message, int fd)
{
	const struct fd_list shown = { fd >= 0, { fd } };

	return message_send(control, message, control_finish_request(message), &shown,
			    MSG_DONTWAIT);
}

static bool await(int control, short events, enum patience patience)
{
	struct pollfd entry = { control, events };

	if (patience == WAIT_BOUNDED)
		return daemon_await(control, events);
	sys(SYS_ppoll, &entry, 1, NULL);
	return true;
}

int dial_ask(int control, struct control_message *message, int fd, enum patience patience)
{
	ssize_t sent;

	while ((sent = dial_send(control, message, fd)) == -EAGAIN) {
		if (!await(control, POLLOUT, patience))
			return -ETIMEDOUT;
	}
	return (int)min_of(sent, 0);
}

/* Reads the next message. Returns -EAGAIN if there is none. */
static int read_reply(int control, struct control_message *reply, struct fd_list *received)
{
	ssize_t length = message_receive(control, reply, sizeof(*reply), received, MSG_DONTWAIT);

	if (length <= 0)
		return (int)length ?: -ECONNRESET;
	if (reply->version == PROTOCOL_VERSION && reply->op == CONTROL_DRAINING)
		return -ESHUTDOWN;
	return control_reply_is_valid(reply, (size_t)length) ? 0 : -EPROTO;
}

int dial_receive(int control, struct control_message *message, struct fd_list *received,
		 enum patience patience)
{
	const uint32_t serial = message->serial;

	while (await(control, POLLIN, patience)) {
		int error = read_reply(control, message, received);

		if (error ? error != -EAGAIN : message->serial == serial)
			return error;
		if (received)
			fd_list_close(received);
		message->serial = serial;
	}
	return -ETIMEDOUT;
}

int dial_exchange(int control, struct control_message *message, int fd, struct fd_list *received)
{
	return dial_ask(control, message, fd, WAIT_BOUNDED)
		       ?: dial_receive(control, message, received, WAIT_BOUNDED);
}

void dial_hang_up(int control)
{
	sys(SYS_shutdown, control, SHUT_WR);
	daemon_await(control, POLLRDHUP);
}

/* Fails with -ETIMEDOUT if the backlog is full. The socket that it returns is a blocking one. */
static int connect_to(const struct sockaddr_un *address, socklen_t size)
{
	int fd = (int)sys(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	int result;

	if (fd < 0)
		return fd;
	result = (int)(sys(SYS_connect, fd, address, size) ?: sys(SYS_fcntl, fd, F_SETFL, 0));
	if (result)
		sys(SYS_close, fd);
	return result == -EAGAIN ? -ETIMEDOUT : result ?: fd;
}

static int connect_by_path(void)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	size_t length = strlen(settings.socket);

	if (length >= sizeof(address.sun_path))
		return -ENAMETOOLONG;
	memcpy(address.sun_path, settings.socket, length);
	return connect_to(&address, sizeof(address));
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
int dial_without_waiting(uid_t daemons_user)
{
	struct sockaddr_un address;
	int error = connect_by_path(), fd;

	if (error >= 0 || error == -ETIMEDOUT || daemons_user == UNMAPPED_USER)
		return error;
	fd = connect_to(&address, rejoin_address(&address, settings.socket));
	if (fd >= 0 && dial_peer_user(fd) == daemons_user)
		return fd;
	if (fd >= 0)
		sys(SYS_close, fd);
	return fd == -ETIMEDOUT ? fd : error;
}

int dial(uid_t daemons_user)
{
	int control;

	do
		control = dial_without_waiting(daemons_user);
	while (control == -ETIMEDOUT && daemon_nap());
	return control;
}

/* Makes one request on a connection of its own. Returns the reply's result, or a negative errno. */
static int ask_once(enum control_op op, struct fd_list *received)
{
	struct control_message message = { .op = op };
	int control = daemon_is_stalled() ? -ETIMEDOUT : dial(UNMAPPED_USER), result;

	if (control < 0)
		return control;
	result = dial_exchange(control, &message, -1, received) ?: message.result;
	sys(SYS_close, control);
	return result;
}

int session_probe(void)
{
	daemon_allow_wait(PROBE_WAIT);
	/* Any acceld answers this, also one that is drained or has no fast path yet. */
	return ask_once(CONTROL_PLACEMENT, NULL);
}

int session_fetch_fault_device(void)
{
	struct fd_list fds = { 0 };
	int result = ask_once(CONTROL_USERFAULTFD, &fds);

	if (!result && fds.count == 1)
		return fds.fds[0];
	fd_list_close(&fds);
	/* A reply with no descriptor means that the kernel had no free number to give it. */
	return result ?: -EMFILE;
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
	if (error == -ETIMEDOUT)
		return "it does not answer; it may be stopped or overloaded";
	if (error == -ESHUTDOWN)
		return "it is stopping, or has been drained";
	return strerrordesc_np(-error);
}
