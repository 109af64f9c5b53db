/* Requests to the acceld that this process has joined. */
#include "shim/daemon/session.h"

#include "shim/daemon/dial.h"

struct session session = {
	.control.movable = true,
	.fast_doorbell.movable = true,
	.arena_fd.movable = true,
	.entry.movable = true,
};

/* Whether the caller must not use the control connection. */
static bool is_cut_off(void)
{
	return session.lost || (unlikely(self.cut_off) && self.cut_off == sys(SYS_getpid));
}

int session_request(struct control_message *message, int fd, struct fd_list *received)
{
	int result = USE_KERNEL, error;

	process_lock();
	if (!is_cut_off()) {
		error = dial_exchange(own_fd(&session.control), message, fd, received);
		/* These errors concern @fd or a passing shortage, and nothing was sent. */
		if (error == -EBADF || error == -ETOOMANYREFS || error == -ENOBUFS ||
		    error == -ENOMEM)
			result = USE_KERNEL;
		else if (error)
			session_lose(error);
		else if (message->result != CONTROL_USE_KERNEL)
			result = message->result ?: (int)message->id;
	}
	process_unlock();
	return result;
}

void session_discard_replies(void)
{
	int error = session.arena && !is_cut_off() && own_fd(&session.control) >= 0
			    ? dial_discard_replies(own_fd(&session.control))
			    : 0;

	assert_holds(RANK_PROCESS);
	if (error)
		session_lose(error);
}

void session_tell(enum control_op op, uint32_t id, uint32_t reason)
{
	struct control_message message = { .op = op, .id = id, .reason = reason };
	int control = is_cut_off() ? -1 : own_pin(&session.control);

	if (control < 0)
		return;
	dial_send(control, &message, -1);
	own_unpin(&session.control);
}

void session_ring(struct mailbox *mailbox)
{
	static const uint64_t one = 1;
	uint32_t armed = atomic_load(&mailbox->armed);

	/* Until we rejoin we cannot wake the daemon, so leave the mailbox armed for one who can. */
	if (!armed || session.lost || session_is_stale())
		return;
	if (mailbox == &session.arena->to_slow)
		session_tell(CONTROL_WAKE, 0, 0);
	else
		own_transfer(SYS_write, &session.fast_doorbell, &one, sizeof(one));
	mailbox_disarm(mailbox, armed);
}

void session_sync(void)
{
	struct control_message message = { .op = CONTROL_SYNC };

	session_request(&message, -1, NULL);
}

void session_reap(void)
{
	struct control_message message = { .op = CONTROL_REAP };

	session_request(&message, -1, NULL);
}
