/* Requests to the acceld that this process has joined. */
#include "shim/daemon/session.h"

#include <poll.h>
#include <sys/socket.h>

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

/* Whether the program's call cannot go on without the request, however long acceld takes. */
static bool is_indispensable(const struct control_message *request)
{
	return request->op == CONTROL_COLLECT ||
	       (request->op == CONTROL_HAND_BACK && !reason_is_for_speed(request->reason));
}

/* Whether it does no harm if acceld carries the request out, and its reply is dropped. */
static bool may_drop_reply(enum control_op op)
{
	return op == CONTROL_SYNC || op == CONTROL_REAP || op == CONTROL_INFO ||
	       op == CONTROL_DOORBELL || op == CONTROL_FORK || op == CONTROL_SEPARATE;
}

/* Whether the request shows a socket of the program's. One for spares shows a stand-in. */
static bool shows_socket(const struct control_message *request)
{
	return request->op == CONTROL_LISTEN || request->op == CONTROL_TAKE_OVER ||
	       (request->op == CONTROL_CONNECT && !request->open.spares);
}

/* Returns an envelope (control.h) that holds @socket, or -1 if descriptors are short. */
static int make_envelope(int socket)
{
	int ends[2];
	bool is_filled;

	if (sys(SYS_socketpair, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return -1;
	is_filled =
		message_send(ends[1], "", 1, &(struct fd_list){ 1, { socket } }, MSG_DONTWAIT) > 0;
	sys(SYS_close, ends[1]);
	if (!is_filled)
		sys(SYS_close, ends[0]);
	return is_filled ? ends[0] : -1;
}

static int exchange(struct control_message *message, int fd, struct fd_list *received,
		    enum patience patience)
{
	static uint32_t last_serial;
	const uint32_t op = message->op, slot = session.token % MAX_PROCESSES;
	const int control = own_fd(&session.control);
	int envelope = -1, error;

	if (patience == WAIT_BOUNDED && daemon_is_stalled())
		return -ETIMEDOUT;
	if (shows_socket(message))
		envelope = make_envelope(fd);
	message->serial = ++last_serial ?: ++last_serial;
	atomic_store(&session.arena->requests[slot], last_serial);
	error = dial_ask(control, message, envelope >= 0 ? envelope : fd, patience)
			?: dial_receive(control, message, received, patience);
	/* It is too late to withdraw a request that acceld has begun. That takes microseconds. */
	if (error == -ETIMEDOUT && !arena_claim_request(session.arena, slot, last_serial) &&
	    !may_drop_reply(op))
		error = dial_receive(control, message, received, WAIT_UNBOUNDED);
	if (envelope >= 0 && error)
		message_receive(envelope, NULL, 0, NULL, MSG_DONTWAIT);
	if (envelope >= 0)
		sys(SYS_close, envelope);
	return error;
}

static int request(struct control_message *message, int fd, struct fd_list *received,
		   enum patience patience)
{
	int result = USE_KERNEL, error;

	process_lock();
	if (session.arena && !is_cut_off()) {
		error = exchange(message, fd, received, patience);
		if (error == -ETIMEDOUT) {
			message->result = error;
			store_relaxed(&session.is_behind, true);
		} else if (error == -EBADF || error == -ETOOMANYREFS || error == -ENOBUFS ||
			   error == -ENOMEM) {
			/* These errors concern @fd or a passing shortage, and nothing was sent. */
			message->result = -EAGAIN;
		} else if (error) {
			session_lose(error);
		} else if (message->result != CONTROL_USE_KERNEL && message->result != -ECANCELED) {
			result = message->result ?: (int)message->id;
		}
	}
	process_unlock();
	return result;
}

int session_request(struct control_message *message, int fd, struct fd_list *received)
{
	return request(message, fd, received,
		       is_indispensable(message) ? WAIT_UNBOUNDED : WAIT_BOUNDED);
}

void session_tell(enum control_op op, uint32_t id, uint32_t reason)
{
	struct control_message message = { .op = op, .id = id, .reason = reason };
	int control = is_cut_off() ? -1 : own_pin(&session.control);

	if (control < 0)
		return;
	/* If the queue is full, the messages in it will wake acceld. */
	if (dial_send(control, &message, -1) == -EAGAIN && op != CONTROL_WAKE) {
		if (daemon_await_unlocked(control, POLLOUT))
			dial_send(control, &message, -1);
		else
			store_relaxed(&session.is_behind, true);
	}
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

static bool synchronize(enum control_op op, enum patience patience)
{
	struct control_message message = { .op = op };

	return request(&message, -1, NULL, patience) >= 0;
}

bool session_sync(void)
{
	return synchronize(CONTROL_SYNC, WAIT_BOUNDED);
}

bool session_reap(void)
{
	return synchronize(CONTROL_REAP, WAIT_BOUNDED);
}

void session_await_hand_back(void)
{
	synchronize(CONTROL_SYNC, WAIT_UNBOUNDED);
}
