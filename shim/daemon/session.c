#include "shim/daemon/session.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "shim/daemon/mail.h"
#include "shim/elide/elide.h"
#include "shim/runtime/report.h"
#include "shim/wait/channel.h"

/*
 * acceld answers in microseconds. Before we have attached, one that is stuck counts as absent.
 * Afterwards we wait for as long as it lives, since it may go on to use what we would free.
 */
#define ATTACH_TIMEOUT_S 2

#define RETRY_INTERVAL SECOND
#define REJOIN_INTERVAL (SESSION_CHECK_INTERVAL / 4)
#define RETRY_AFTER_TIMEOUT (60 * SECOND)

/* What a user who is not mapped into our namespace shows as. */
#define UNMAPPED_USER 65534

struct session session;

static struct holder nobody SPARSE;
static bool has_sockets_to_follow; /* under the process lock */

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
	if (message->version == PROTOCOL_VERSION && message->op == CONTROL_FAREWELL)
		return -ESHUTDOWN;
	return length == sizeof(*message) && message->version == PROTOCOL_VERSION ? 0 : -EPROTO;
}

static int dial(const struct sockaddr_un *address, socklen_t size)
{
	int fd = (int)sys(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), result;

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

static int dial_daemon(void)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	size_t length = strlen(settings.socket);

	if (length >= sizeof(address.sun_path))
		return -ENAMETOOLONG;
	memcpy(address.sun_path, settings.socket, length);
	return dial(&address, sizeof(address));
}

static uid_t user_behind(int control)
{
	struct ucred peer = { .uid = UNMAPPED_USER };
	socklen_t size = sizeof(peer);

	sys(SYS_getsockopt, control, SOL_SOCKET, SO_PEERCRED, &peer, &size);
	return peer.uid;
}

/* Anyone could have taken the abstract name, and would be given our arena. */
static int dial_to_rejoin(void)
{
	struct sockaddr_un address;
	int error = dial_daemon(), fd;

	if (error >= 0 || error == -ETIMEDOUT || session.daemons_user == UNMAPPED_USER)
		return error;
	fd = dial(&address, rejoin_address(&address, settings.socket));
	if (fd >= 0 && user_behind(fd) == session.daemons_user)
		return fd;
	if (fd >= 0)
		sys(SYS_close, fd);
	return fd == -ETIMEDOUT ? fd : error;
}

/* Makes the first request on @control, which may be an error. Returns it, or closes it. */
static int open_with(int control, struct control_message *message, int fd, struct fd_list *received)
{
	int result;

	if (control < 0)
		return control;
	result = exchange(control, message, fd, received) ?: message->result;
	if (result)
		sys(SYS_close, control);
	return result ?: control;
}

static int call_daemon(struct control_message *message, struct fd_list *received)
{
	return open_with(dial_daemon(), message, -1, received);
}

int session_probe(void)
{
	struct control_message message = { .op = CONTROL_STATS };
	int fd = call_daemon(&message, NULL);

	if (fd >= 0)
		sys(SYS_close, fd);
	/* A daemon whose fast path is still starting, or that is drained, has answered all the
	 * same. */
	return fd >= 0 || message.result == -EAGAIN || message.result == -ESHUTDOWN ? 0 : fd;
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
	if (error == -EDQUOT)
		return "this user is at its limit on memory; raise acceld's user-memory";
	if (error == -ENOENT || error == -ECONNREFUSED)
		return "nothing listens there; start acceld, or set ACCEL_SOCKET";
	if (error == -ESHUTDOWN)
		return "it is stopping, or has been drained";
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
	session.daemons_user = user_behind(control);
	if (own_adopt(&session.control, control) && fds.count == 2 &&
	    own_adopt(&session.fast_doorbell, fds.fds[--fds.count]) &&
	    own_adopt(&session.arena_fd, fds.fds[--fds.count]))
		result = map_arena(own_fd(&session.arena_fd));
	fd_list_close(&fds);
	if (result) {
		own_close(&session.control);
		own_close(&session.fast_doorbell);
		own_close(&session.arena_fd);
		return result;
	}
	use_token(message.id);
	return 0;
}

static void copy_bits(_Atomic uint64_t *to, const _Atomic uint64_t *from, size_t words)
{
	for (size_t word = 0; word < words; word++) {
		if (load_relaxed(&from[word]))
			atomic_fetch_or(&to[word], load_relaxed(&from[word]));
	}
}

/* For a process that was forked while no acceld ran. Slot 0 has kept all of this for it. */
static void take_own_slot(uint32_t token)
{
	struct holder *holder = &session.arena->holders[token % MAX_PROCESSES];

	copy_bits(holder->endpoints, nobody.endpoints, ARRAY_SIZE(nobody.endpoints));
	copy_bits(holder->channels, nobody.channels, ARRAY_SIZE(nobody.channels));
	use_token(token);
}

/* The arena stays, and with it every epoll set and listener that the processes share. */
static int rejoin(void)
{
	struct control_message message = { .op = CONTROL_REJOIN, .id = session.token };
	struct fd_list fds = { 0 };
	int control = open_with(dial_to_rejoin(), &message, own_fd(&session.arena_fd), &fds);

	if (control == -ESTALE || control == -EPERM)
		session_forsake();
	if (control < 0)
		return control;
	set_timeouts(control, 0);
	if (!own_replace(&session.control, control) || !fds.count) {
		/* acceld takes this for our death. */
		fd_list_close(&fds);
		own_close(&session.control);
		session.holder = &nobody;
		session_forsake();
		return -EMFILE;
	}
	own_replace(&session.fast_doorbell, fds.fds[0]);
	if (message.id != session.token)
		take_own_slot(message.id);
	store_relaxed(&session.era, message.era);
	session.lost = false;
	channels_show_doorbells();
	listeners_show_all();
	return 0;
}

static void lose(int error)
{
	struct pollfd control = { own_fd(&session.control), POLLRDHUP };
	/* Then there is mail, or will be, up to the end of the connection. */
	bool wait = session_is_stale();

	/* It must leave the mail, and our state, to its parent. */
	if (in_vfork_child()) {
		while (wait && sys(SYS_ppoll, &control, 1, NULL) == -EINTR)
			continue;
		return;
	}
	if (atomic_exchange(&session.lost, true))
		return;
	mail_collect(control.fd, wait);
	sys(SYS_shutdown, control.fd, SHUT_RDWR);
	if (atomic_load(&session.arena->era) == (session.era | ERA_ENDING))
		log_at(LOG_INFO, "acceld has handed its connections to the kernel");
	else
		log_at(LOG_ERROR, "lost acceld (%s); connections that it still had are reset",
		       strerrordesc_np(-error));
	/* If it lives, it has closed our sockets and may have given our place to another process.
	 */
	if (atomic_load(&session.arena->tokens[session.token % MAX_PROCESSES]) != session.token) {
		session.holder = &nobody;
		session.forsaken = true;
	}
	elide_return_chunks();
	sockets_orphan_all();
	if (session.forsaken)
		listeners_retire_all();
	has_sockets_to_follow = true;
}

int session_attach(void)
{
	static uint64_t next_try;
	static int result;
	int answer;

	process_lock();
	if (session.arena && !session.lost && session_is_stale())
		lose(-ECONNRESET);
	if (has_sockets_to_follow && !in_vfork_child()) {
		has_sockets_to_follow = false;
		sockets_follow_all();
	}
	if ((!session.arena || (session.lost && !session.forsaken && !in_vfork_child())) &&
	    clock_now() >= next_try) {
		uint64_t interval = session.arena ? REJOIN_INTERVAL : RETRY_INTERVAL;
		int before = result;

		result = session.arena ? rejoin() : attach();
		next_try = !result ? 0
				   : clock_now() + (result == -ETIMEDOUT ? RETRY_AFTER_TIMEOUT
									 : interval);
		if (!result)
			log_at(LOG_INFO, "attached to acceld at %s", settings.socket);
		else if (result != before)
			log_at(LOG_ERROR, "using the kernel, not acceld at %s: %s", settings.socket,
			       session_error_text(result));
	}
	answer = session.lost ? -ECONNRESET : result;
	process_unlock();
	return answer;
}

void session_forsake(void)
{
	process_lock();
	if (!in_vfork_child())
		session.forsaken = true;
	/* Its listeners' clients would otherwise go to a queue that it cannot take from. */
	if (session.forsaken && session.lost)
		listeners_retire_all();
	process_unlock();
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

void session_ring(struct mailbox *mailbox)
{
	static const uint64_t one = 1;

	/* A new acceld would not hear us, so the next process that can ring must find it armed. */
	if (session.lost || session_is_stale())
		atomic_store(&mailbox->armed, 1);
	else if (mailbox == &session.arena->to_slow)
		session_tell(CONTROL_WAKE, 0, 0);
	else
		sys(SYS_write, own_fd(&session.fast_doorbell), &one, sizeof(one));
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
	if (!session_attach())
		sockets_trim(now);
	process_unlock();
}

void session_inherit(int control, uint32_t token)
{
	/* Ours would otherwise keep the parent's connection open after its death. */
	own_close(&session.control);
	if (token && token != UNKNOWN_TOKEN)
		use_token(token);
	if (!session.lost && control >= 0 && own_adopt(&session.control, control)) {
		session_tell(CONTROL_HELLO, 0, 0);
		return;
	}
	/* The parent has read its own mail by now, and we have what was in it. */
	if (session.lost && control >= 0) {
		sys(SYS_close, control);
		return;
	}
	memset(&nobody, 0, sizeof(nobody));
	session.holder = &nobody;
	session.token = token == UNKNOWN_TOKEN ? token : session.token;
	session.forsaken |= token != UNKNOWN_TOKEN;
	session.lost = true;
}
