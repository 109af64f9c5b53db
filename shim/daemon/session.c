#include "shim/daemon/session.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "shim/elide/elide.h"
#include "shim/runtime/report.h"
#include "shim/socket/sock.h"

/*
 * acceld answers in microseconds. Before we have attached, one that is stuck counts as absent.
 * Afterwards we wait for as long as it lives, since it may go on to use what we would free.
 */
#define ATTACH_TIMEOUT_S 2

#define RETRY_INTERVAL SECOND
#define RETRY_AFTER_TIMEOUT (60 * SECOND)

struct session session;

static struct holder nobody SPARSE;

static void set_timeouts(int fd, long seconds)
{
	const struct timeval limit = { seconds, 0 };

	sys(SYS_setsockopt, fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
	sys(SYS_setsockopt, fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
}

/* Returns 0 if there was a reply, whatever it says. */
static int exchange(int control, struct control_message *message, int fd, struct fd_list *received)
{
	const struct fd_list shown = { fd >= 0, { fd } };
	ssize_t length;

	message->version = PROTOCOL_VERSION;
	length = message_send(control, message, sizeof(*message), &shown, 0);
	if (length >= 0)
		length = message_receive(control, message, sizeof(*message), received, 0);
	if (length <= 0)
		return length == -EAGAIN ? -ETIMEDOUT : (int)length ?: -ECONNRESET;
	return length == sizeof(*message) && message->version == PROTOCOL_VERSION ? 0 : -EPROTO;
}

/* Makes the first request of a new connection. Returns the connection. */
static int call_daemon(struct control_message *message, struct fd_list *received)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	size_t length = strlen(settings.socket);
	int fd, result;

	if (length >= sizeof(address.sun_path))
		return -ENAMETOOLONG;
	memcpy(address.sun_path, settings.socket, length);
	fd = (int)sys(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return fd;
	set_timeouts(fd, ATTACH_TIMEOUT_S);
	do
		result = (int)sys(SYS_connect, fd, &address, sizeof(address));
	while (result == -EINTR);
	result = result ?: exchange(fd, message, -1, received) ?: message->result;
	if (!result)
		return fd;
	sys(SYS_close, fd);
	return result;
}

int session_probe(void)
{
	struct control_message message = { .op = CONTROL_STATS };
	int fd = call_daemon(&message, NULL);

	if (fd >= 0)
		sys(SYS_close, fd);
	/* A daemon whose fast path is still starting has answered all the same. */
	return fd >= 0 || message.result == -EAGAIN ? 0 : fd;
}

int session_fetch_fault_device(void)
{
	struct control_message message = { .op = CONTROL_USERFAULTFD };
	struct fd_list fds = { 0 };
	int control = call_daemon(&message, &fds);

	if (control >= 0) {
		sys(SYS_close, control);
		if (fds.count == 1)
			return fds.fds[0];
	}
	fd_list_close(&fds);
	/* The kernel drops a descriptor that we have no room for. */
	return control < 0 ? control : -EMFILE;
}

const char *session_error_text(int error)
{
	if (error == -EPROTO)
		return "it is of another version; restart whichever of the two is older";
	if (error == -EACCES)
		return "permission denied; add this user to acceld's group";
	if (error == -ENOENT || error == -ECONNREFUSED)
		return "nothing listens there; start acceld, or set ACCEL_SOCKET";
	return strerrordesc_np(-error);
}

static void use_token(uint32_t token)
{
	session.token = token;
	session.holder = &session.arena->holders[token % MAX_PROCESSES];
}

static int map_arena(int fd)
{
	long address = sys(SYS_mmap, huge_aligned_room(sizeof(struct arena)), sizeof(struct arena),
			   PROT_NONE, MAP_SHARED | MAP_NORESERVE, fd, 0);

	if (address < 0)
		return (int)address;
	sys(SYS_madvise, address, sizeof(struct arena), MADV_DONTDUMP);
	/* After mlockall(MCL_FUTURE), access from the start would have filled all of it. */
	sys(SYS_munlock, address, sizeof(struct arena));
	sys(SYS_mprotect, address, sizeof(struct arena), PROT_READ | PROT_WRITE);
	session.arena = (struct arena *)address;
	return 0;
}

static int attach(void)
{
	struct control_message message = { .op = CONTROL_ATTACH };
	struct fd_list fds = { 0 };
	int control = call_daemon(&message, &fds), result = -EMFILE;

	if (control < 0) {
		fd_list_close(&fds);
		return control;
	}
	set_timeouts(control, 0);
	if (own_adopt(&session.control, control) && fds.count == 2 &&
	    own_adopt(&session.fast_doorbell, fds.fds[--fds.count]))
		result = map_arena(fds.fds[0]);
	fd_list_close(&fds);
	if (result) {
		own_close(&session.control);
		own_close(&session.fast_doorbell);
		return result;
	}
	use_token(message.id);
	return 0;
}

int session_attach(void)
{
	static uint64_t next_try;
	static int result;

	process_lock();
	if (session.arena) {
		result = session.lost ? -ECONNRESET : 0;
	} else if (clock_now() >= next_try) {
		int before = result;

		result = attach();
		next_try =
			clock_now() + (result == -ETIMEDOUT ? RETRY_AFTER_TIMEOUT : RETRY_INTERVAL);
		if (!result)
			log_at(LOG_INFO, "attached to acceld at %s", settings.socket);
		else if (result != before)
			log_at(LOG_ERROR, "using the kernel, not acceld at %s: %s", settings.socket,
			       session_error_text(result));
	}
	process_unlock();
	return result;
}

static void lose(int error)
{
	if (atomic_exchange(&session.lost, true))
		return;
	log_at(LOG_ERROR, "lost acceld (%s); its connections are reset, new ones use the kernel",
	       strerrordesc_np(-error));
	/* If it lives, it has closed our sockets and may have given our place to another process.
	 */
	if (atomic_load(&session.arena->tokens[session.token % MAX_PROCESSES]) != session.token)
		session.holder = &nobody;
	elide_return_chunks();
	sockets_orphan_all();
}

static bool is_cut_off(void)
{
	return session.lost || (unlikely(self.cut_off) && self.cut_off == sys(SYS_getpid));
}

int session_request(struct control_message *message, int fd, struct fd_list *received)
{
	int result = USE_KERNEL, error;

	process_lock();
	if (!is_cut_off()) {
		error = exchange(own_fd(&session.control), message, fd, received);
		/* These are about @fd, or a passing shortage, and nothing was sent. */
		if (error == -EBADF || error == -ETOOMANYREFS || error == -ENOBUFS ||
		    error == -ENOMEM)
			result = USE_KERNEL;
		else if (error)
			lose(error);
		else if (message->result != CONTROL_USE_KERNEL)
			result = message->result ?: (int)message->id;
	}
	process_unlock();
	return result;
}

void session_tell(enum control_op op, uint32_t id, uint32_t reason)
{
	const struct control_message message = {
		.version = PROTOCOL_VERSION, .op = op, .id = id, .reason = reason
	};

	if (!is_cut_off())
		message_send(own_fd(&session.control), &message, sizeof(message), NULL, 0);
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

void session_look(uint64_t now)
{
	struct pollfd control = { .events = POLLRDHUP };
	struct timespec no_wait = { 0, 0 };

	store_relaxed(&session.next_check, now + SESSION_CHECK_INTERVAL / 2);
	process_lock();
	control.fd = own_fd(&session.control);
	if (!session.lost && sys(SYS_ppoll, &control, 1, &no_wait) > 0)
		lose(-ECONNRESET);
	if (!session.lost)
		sockets_trim(now);
	process_unlock();
}

void session_inherit(int control, uint32_t token)
{
	/* Ours would otherwise keep the parent's connection open after its death. */
	own_close(&session.control);
	if (control >= 0 && own_adopt(&session.control, control)) {
		use_token(token);
		session_tell(CONTROL_HELLO, 0, 0);
	} else {
		session.holder = &nobody;
		session.lost = true;
	}
}
