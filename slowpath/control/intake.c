#include "slowpath/control/intake.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "slowpath/control/disposal.h"
#include "slowpath/util/linger.h"
#include "slowpath/util/sockets.h"

/* The most messages that are discarded at a close. A connection with more goes to a closer. */
#define MOST_DISCARDS 16

static int reserved_fd = -1;

bool intake_reserve_fd(void)
{
	if (reserved_fd < 0)
		reserved_fd = eventfd(0, EFD_CLOEXEC);
	return reserved_fd >= 0;
}

void intake_release_fd(void)
{
	if (reserved_fd >= 0)
		close(reserved_fd);
	reserved_fd = -1;
}

/*
 * Reads the next message, and leaves it queued. Sets *@more if the message has descriptors besides
 * those in @fds, which may be NULL.
 */
static ssize_t peek(int connection, void *message, size_t length, struct fd_list *fds, bool *more)
{
	int flags = MSG_PEEK | MSG_DONTWAIT;
	ssize_t got = message_receive_flags(connection, message, length, fds, &flags);

	*more = got >= 0 && flags & MSG_CTRUNC;
	return got;
}

/*
 * Removes the next message. If the peer has closed with replies unread, the first recv() only
 * reports ECONNRESET, so a second one is needed.
 */
static void discard(int connection)
{
	if (recv(connection, NULL, 0, MSG_DONTWAIT) < 0 && errno == ECONNRESET)
		recv(connection, NULL, 0, MSG_DONTWAIT);
}

ssize_t intake_receive(int connection, uid_t sender, void *message, size_t length,
		       struct fd_list *fds)
{
	bool more, borrowed;
	ssize_t got = peek(connection, message, length, fds, &more);

	/* If not even one descriptor arrived, the table is full: use the reserved number. */
	borrowed = more && fds && !fds->count;
	if (borrowed) {
		intake_release_fd();
		got = peek(connection, message, length, fds, &more);
	}
	if (got >= 0 && !more)
		discard(connection);
	if (borrowed) {
		while (fds->count)
			dispose_of_file(fds->fds[--fds->count], sender);
		intake_reserve_fd();
	}
	return more ? -ETOOMANYREFS : got;
}

/*
 * Shuts the connection down and discards its messages, up to the first that has descriptors.
 * Returns whether the queue is empty now, and will stay so.
 */
static bool discard_queue(int connection, uid_t sender)
{
	_Static_assert(MESSAGE_CONTROL_BYTES == CMSG_LEN(sizeof(struct ucred)),
		       "credentials leave no room for a descriptor");

	/* An empty message and the end both read as 0 bytes, but only a message has credentials. */
	if (shutdown(connection, SHUT_RDWR) ||
	    setsockopt(connection, SOL_SOCKET, SO_PASSCRED, &(int){ true }, sizeof(int)))
		return false;
	for (int i = 0; i < MOST_DISCARDS; i++) {
		_Alignas(struct cmsghdr) char space[MESSAGE_CONTROL_BYTES];
		struct msghdr header = { .msg_control = space, .msg_controllen = sizeof(space) };
		struct fd_list fds;

		if (recvmsg(connection, &header, MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC) < 0) {
			if (errno != ECONNRESET)
				return errno == EAGAIN;
			continue;
		}
		/* The sender of an envelope can clear SO_PASSCRED again. */
		message_find_fds(&header, &fds);
		for (unsigned at = 0; at < fds.count; at++)
			dispose_of_file(fds.fds[at], sender);
		if (fds.count || header.msg_flags & MSG_CTRUNC)
			return false;
		if (!header.msg_controllen)
			return true;
		discard(connection);
	}
	return false;
}

/*
 * Before Linux 6.9, closing a Unix socket runs the kernel's garbage collector, which may release
 * other processes' sockets that were lost in flight. Those may linger.
 */
void intake_close(int connection, uid_t sender)
{
	if (discard_queue(connection, sender))
		close_without_lingering(connection);
	else
		dispose_of_connection(connection, sender);
}

void intake_open_envelope(struct fd_list *fds, uid_t sender)
{
	int envelope = fds->fds[0], family;
	char letter;

	if (fds->count != 1 ||
	    !socket_get(envelope, SOL_SOCKET, SO_DOMAIN, &family, sizeof(family)) ||
	    family != AF_UNIX)
		return;
	/*
	 * The sender can read the envelope too, so the message that is dropped need not be the one
	 * that was peeked at. It may then hold the last reference to a socket that lingers.
	 */
	linger_limit_begin();
	intake_receive(envelope, sender, &letter, sizeof(letter), fds);
	/* That may have closed a socket, which ends the limit. */
	linger_limit_begin();
	if (discard_queue(envelope, sender))
		close_without_lingering(envelope);
	else
		dispose_of_file(envelope, sender);
	linger_limit_end();
}
