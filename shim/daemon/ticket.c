#include "shim/daemon/ticket.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "shim/daemon/dial.h"

static struct own_fd ticket = { .movable = true };
/* The connection on which it has been asked for, until acceld answers. */
static struct own_fd unanswered = { .movable = true };

/* It only peeks, since children that were forked meanwhile need the same reply. */
static void take_reply(void)
{
	struct control_message reply;
	struct fd_list received = { 0 };
	ssize_t length;

	if (own_fd(&unanswered) < 0 || in_vfork_child())
		return;
	length = message_receive(own_fd(&unanswered), &reply, sizeof(reply), &received,
				 MSG_PEEK | MSG_DONTWAIT);
	if (length == -EAGAIN)
		return;
	own_close(&unanswered);
	if (length > 0 && control_reply_is_valid(&reply, (size_t)length) && received.count)
		own_adopt(&ticket, received.fds[--received.count]);
	fd_list_close(&received);
}

static void ask(void)
{
	struct control_message request = { .op = CONTROL_JOIN_DIRECT };
	int control = dial(UNMAPPED_USER);

	if (control < 0 || !own_adopt(&unanswered, control))
		return;
	if (dial_send(own_fd(&unanswered), &request, -1) > 0)
		daemon_await(own_fd(&unanswered), POLLIN);
	else
		own_close(&unanswered);
}

void ticket_fetch(void)
{
	process_lock();
	take_reply();
	if (own_fd(&ticket) < 0 && own_fd(&unanswered) < 0)
		ask();
	take_reply();
	process_unlock();
}

struct ticket ticket_find(void)
{
	struct stat status = { .st_uid = UNMAPPED_USER };

	assert_holds(RANK_PROCESS);
	take_reply();
	sys(SYS_fstat, own_fd(&ticket), &status);
	return (struct ticket){ own_fd(&ticket), status.st_uid };
}
