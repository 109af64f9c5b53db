/*
 * The shim's side of the rescue (CONTROL_RESCUE). A connection must go back to the kernel, but the
 * writer of its unread bytes has died and cannot flush them. acceld then makes a new socket that
 * has them. A vfork child may run this, so it allocates nothing that it does not give back.
 */
#include <fcntl.h>
#include <sys/mman.h>

#include "shim/socket/direct/conn.h"
#include "shim/socket/options.h"

/*
 * A dead writer's socket may still have bytes that a closed window has held back. They come as the
 * window opens, or else after a retransmission time-out.
 */
#define LONGEST_SILENCE SECOND
/* For acceld's reply, and for the new socket's FIN or reset, which a firewall may have dropped. */
#define LONGEST_WAIT (2 * SECOND)
/* A dying writer sends its FIN a moment before it lets go of its socket. */
#define DYING_TIME (250 * MILLISECOND)
#define DYING_NAP (2 * MILLISECOND)

struct rescue {
	struct tracked *conn;
	int fd, control;
	int file; /* from acceld, mapped at `bytes` */
	uint8_t *bytes;
	uint32_t length;
	enum rescue_ending ending;
	struct ring_span span; /* of the bytes that come from the ring */
};

/* Waits up to @patience for one of @events, or a hang-up. */
static bool await_events(int fd, short events, uint64_t patience)
{
	struct timespec left = to_timespec(patience);
	struct pollfd entry = { fd, events };
	long result;

	do
		result = sys(SYS_ppoll, &entry, 1, &left);
	while (result == -EINTR);
	return result > 0;
}

/* Returns the descriptor that comes with the reply, or a negative errno. */
static int ask(const struct rescue *rescue, enum control_op op)
{
	struct control_message message = { .op = op, .rescue = { rescue->length, rescue->ending } };
	struct fd_list fds = { op == CONTROL_RESCUE ? 2 : 1, { rescue->fd, rescue->file } };
	ssize_t length = message_send(rescue->control, &message, control_finish_request(&message),
				      &fds, MSG_DONTWAIT);

	if (length < 0 || !await_events(rescue->control, POLLIN, LONGEST_WAIT))
		return -ETIMEDOUT;
	length = message_receive(rescue->control, &message, sizeof(message), &fds, MSG_DONTWAIT);
	if (length <= 0 || !control_reply_is_valid(&message, (size_t)length))
		message.result = -EPROTO;
	if (!message.result && fds.count == 1)
		return fds.fds[0];
	fd_list_close(&fds);
	return message.result ?: -EMFILE;
}

/*
 * Returns a control connection that acceld has answered on, or a negative errno. A fork can do
 * without the rescue, so it waits no longer than other calls. A hand-back would have to reset.
 */
static int join_daemon(bool is_for_fork)
{
	int control = is_for_fork && daemon_is_stalled() ? -ETIMEDOUT : offers_dial();
	struct control_message reply;
	ssize_t length;

	if (control < 0)
		return control;
	if (is_for_fork)
		daemon_await(control, POLLIN);
	else
		await_events(control, POLLIN, LONGEST_WAIT);
	length = message_receive(control, &reply, sizeof(reply), NULL, MSG_DONTWAIT);
	if (length > 0 && control_reply_is_valid(&reply, (size_t)length) && !reply.result)
		return control;
	sys(SYS_close, control);
	return -ECONNREFUSED;
}

static int ask_for_file(const struct rescue *rescue)
{
	const struct timespec nap = to_timespec(DYING_NAP);
	const uint64_t deadline = clock_now() + DYING_TIME;
	int file;

	while ((file = ask(rescue, CONTROL_BEGIN_RESCUE)) == -EBUSY &&
	       socket_events(rescue->fd) & POLLRDHUP && clock_now() < deadline)
		sys(SYS_nanosleep, &nap, NULL);
	return file;
}

/* Reads the kernel's stream to its end, and notes what kind of end that is. */
static bool read_kernel(struct rescue *rescue)
{
	long got;

	do {
		uint32_t room = RESCUE_BYTES - DIRECT_RING_BYTES - rescue->length;

		got = room ? sys(SYS_recvfrom, rescue->fd, rescue->bytes + rescue->length, room,
				 MSG_DONTWAIT)
			   : -EMSGSIZE;
		rescue->length += (uint32_t)max_of(got, 0L);
	} while (got > 0 || (got == -EAGAIN && await_events(rescue->fd, POLLIN, LONGEST_SILENCE)));
	if (got == -ECONNRESET || load_relaxed(&rescue->conn->direct->error) == ECONNRESET)
		rescue->ending = RESCUE_RESET;
	else if (socket_int_option(rescue->fd, SOL_SOCKET, SO_ERROR))
		rescue->ending = RESCUE_FIN_THEN_RESET;
	return !got || got == -ECONNRESET;
}

/* Puts all that the program has not read into the file, in order. */
static bool gather(struct rescue *rescue)
{
	struct tracked *conn = rescue->conn;
	struct ring_span *span = &rescue->span;

	if (!read_kernel(rescue) ||
	    ring_peek(conn->direct->rings, load_relaxed(&conn->kernel_read) + rescue->length, true,
		      span) != RING_OK)
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(span->parts); i++) {
		if (span->parts[i].iov_len)
			memcpy(rescue->bytes + rescue->length, span->parts[i].iov_base,
			       span->parts[i].iov_len);
		rescue->length += (uint32_t)span->parts[i].iov_len;
	}
	return true;
}

/* Returns the new socket, or a negative errno. */
static int make_socket(struct rescue *rescue)
{
	long memory = sys(SYS_mmap, NULL, RESCUE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED,
			  rescue->file, 0);
	/* After the program's shutdown(), or a reset that it has been told of. */
	bool is_closed = socket_events(rescue->fd) & POLLHUP;
	int socket;

	if (memory < 0)
		return (int)memory;
	rescue->bytes = (uint8_t *)memory; /* NOLINT(performance-no-int-to-ptr) */
	socket = gather(rescue) ? ask(rescue, CONTROL_RESCUE) : -EPIPE;
	sys(SYS_munmap, memory, RESCUE_BYTES);
	if (socket < 0)
		return socket;
	if (!await_events(socket, rescue->ending == RESCUE_FIN ? POLLRDHUP : 0, LONGEST_WAIT)) {
		sys(SYS_close, socket);
		return -ETIMEDOUT;
	}
	if (is_closed && rescue->ending == RESCUE_FIN)
		sys(SYS_shutdown, socket, SHUT_WR);
	options_copy(rescue->fd, socket);
	sys(SYS_fcntl, socket, F_SETFL, sys(SYS_fcntl, rescue->fd, F_GETFL));
	return socket;
}

static void put_at(int socket, int fd)
{
	own_dup_beyond_limit(socket, fd, sys(SYS_fcntl, fd, F_GETFD) ? O_CLOEXEC : 0);
}

/* Puts @socket in place of each descriptor of the connection. */
static void replace_socket(struct tracked *conn, int socket)
{
	const struct epoll_entry *entry = &conn->entry;
	struct epoll_event event = entry->event;
	bool is_in_kernel = entry->state == ENTRY_IN_KERNEL || entry->kernel_events;
	/* A vfork child shares the epoll set with its parent, which keeps the old socket. */
	int set_fd = is_in_kernel && !in_vfork_child() ? entry_set_fd(conn) : -1;

	if (set_fd >= 0 && sys(SYS_epoll_ctl, set_fd, EPOLL_CTL_DEL, entry->fd, NULL))
		set_fd = -1;
	for_each_fd(fd, file, FILE_TRACKED) {
		if (file == &conn->file && socket_cookie(fd) == conn->cookie)
			put_at(socket, fd);
	}
	if (set_fd >= 0)
		sys(SYS_epoll_ctl, set_fd, EPOLL_CTL_ADD, entry->fd, &event);
	if (!in_vfork_child())
		conn->cookie = socket_cookie(socket);
}

enum outcome {
	RESCUED,
	REFUSED, /* nothing has changed */
	FAILED,	 /* the old socket may have been read */
};

static enum outcome try_rescue(struct tracked *conn, int fd, bool is_for_fork)
{
	struct rescue rescue = { conn, fd, join_daemon(is_for_fork), .ending = RESCUE_FIN };
	int socket;

	assert_holds(RANK_PROCESS);
	if (rescue.control < 0)
		return REFUSED;
	rescue.file = ask_for_file(&rescue);
	conn_lock(conn);
	socket = rescue.file < 0 ? rescue.file : make_socket(&rescue);
	if (socket >= 0) {
		replace_socket(conn, socket);
		/* With neither count known, both rings are ignored from now on. */
		conn->direct->knows_read = conn->direct->knows_written = false;
	}
	conn_unlock(conn);
	log_at(LOG_INFO, "descriptor %d %s a new socket for its dead peer's last bytes", fd,
	       socket < 0 ? "cannot have" : "has");
	fd_list_close(&(struct fd_list){ 3, { socket, rescue.file, rescue.control } });
	return socket >= 0 ? RESCUED : rescue.file < 0 ? REFUSED : FAILED;
}

bool direct_rescue(struct tracked *conn, int fd)
{
	return try_rescue(conn, fd, false) == RESCUED;
}

/* Whether the kernel's stream has ended with bytes left in the ring. If so, it leaves the rings. */
static bool is_stranded(struct tracked *conn, int fd)
{
	const struct direct *direct = conn->direct;
	bool result;

	conn_lock(conn);
	/* A peer that closes flushes first, so look at the ring again after the socket. */
	result = direct->knows_read && !direct->shut_read && ring_has_unread(direct->rings) &&
		 socket_cookie(fd) == conn->cookie &&
		 direct_ask_kernel(conn, fd, clock_now()) & POLLRDHUP &&
		 ring_has_unread(direct->rings);
	conn_unlock(conn);
	return result;
}

void direct_rescue_before_fork(void)
{
	enum outcome outcome = RESCUED;

	/* Stop at the first failure, since each can take seconds. */
	for (struct tracked *conn = keeper_first(), *next; conn && outcome == RESCUED;
	     conn = next) {
		int fd = load_relaxed(&conn->file.fd);

		next = conn->next;
		if (!is_stranded(conn, fd) || (outcome = try_rescue(conn, fd, true)) == REFUSED)
			continue;
		conn_lock(conn);
		if (outcome == FAILED)
			direct_abort(conn, fd);
		/* The kernel's socket now has any error. */
		store_relaxed(&conn->direct->error, 0);
		conn_unlock(conn);
		direct_reap(conn);
	}
}
