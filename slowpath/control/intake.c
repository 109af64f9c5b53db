#include "slowpath/control/intake.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "slowpath/control/disposal.h"
#include "slowpath/util/linger.h"

/* A longer queue is left to a closer. */
#define MOST_DISCARDS 16

static int spare = -1;

bool intake_keep_spare(void)
{
	if (spare < 0)
		spare = eventfd(0, EFD_CLOEXEC);
	return spare >= 0;
}

void intake_free_spare(void)
{
	if (spare >= 0)
		close(spare);
	spare = -1;
}

/* Sets *@more if the message has descriptors besides those in @fds, which may be NULL. */
static ssize_t peek(int connection, void *message, size_t length, struct fd_list *fds, bool *more)
{
	int flags = MSG_PEEK | MSG_DONTWAIT;
	ssize_t got = message_receive_flags(connection, message, length, fds, &flags);

	*more = got >= 0 && flags & MSG_CTRUNC;
	return got;
}

/* A peer that has left replies unread causes one error, ahead of the queue. */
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

	borrowed = more && fds && !fds->count;
	if (borrowed) {
		intake_free_spare();
		got = peek(connection, message, length, fds, &more);
	}
	if (got >= 0 && !more)
		discard(connection);
	if (borrowed) {
		while (fds->count)
			dispose_of_file(fds->fds[--fds->count], sender);
		intake_keep_spare();
	}
	return more ? -ETOOMANYREFS : got;
}

/* Returns whether the queue is empty now, and will stay so. */
static bool drain(int connection)
{
	/* Only its credentials tell an empty message from the end. */
	if (shutdown(connection, SHUT_RDWR) ||
	    setsockopt(connection, SOL_SOCKET, SO_PASSCRED, &(int){ true }, sizeof(int)))
		return false;
	for (int i = 0; i < MOST_DISCARDS; i++) {
		_Alignas(struct cmsghdr) char space[CMSG_SPACE(sizeof(struct ucred))];
		struct msghdr header = { .msg_control = space, .msg_controllen = sizeof(space) };

		if (recvmsg(connection, &header, MSG_PEEK | MSG_DONTWAIT) < 0) {
			if (errno != ECONNRESET)
				return errno == EAGAIN;
		} else if (header.msg_flags & MSG_CTRUNC) {
			return false;
		} else if (!header.msg_controllen) {
			return true;
		} else {
			discard(connection);
		}
	}
	return false;
}

/* Before Linux 6.9 this may also release others' sockets that were lost in flight. */
void intake_close(int connection, uid_t sender)
{
	if (drain(connection))
		close_without_lingering(connection);
	else
		dispose_of_connection(connection, sender);
}
