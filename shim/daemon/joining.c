/* Attaches this process to acceld, notices when that acceld is lost, and rejoins the next one. */
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "shim/daemon/dial.h"
#include "shim/daemon/mapping.h"
#include "shim/daemon/ticket.h"
#include "shim/runtime/report.h"

/* The time from a failed try to the next: to attach, to rejoin, and after acceld did not answer. */
#define RETRY_INTERVAL SECOND
#define REJOIN_INTERVAL (SESSION_CHECK_INTERVAL / 4)
#define RETRY_AFTER_TIMEOUT (10 * MILLISECOND)

/* Takes the place of our holder in the arena while this process has no slot there. */
static struct holder private_holder SPARSE;

static uint64_t next_try; /* to attach or rejoin */
/* The condition of the attach that is under way. Under the process lock. */
static enum attach_condition wanted;

/* A connection whose request to attach or rejoin has timed out. The next try reads the reply. */
static struct own_fd unanswered = { .movable = true, .closed_at_fork = true };

static void use_token(uint32_t token)
{
	session.token = session.signature = token;
	session.holder = &session.arena->holders[token % MAX_PROCESSES];
}

/*
 * Finds out whether this process is in acceld's PID namespace. acceld has just written our process
 * id to the arena, as it sees that id.
 */
static void compare_pids(void)
{
	pid_t noted = load_relaxed(&session.arena->pids[session.token % MAX_PROCESSES]);

	session.pid_space = noted == sys(SYS_getpid) ? session.arena->pid_space : 0;
}

/* Empties @own, and returns its file as an ordinary descriptor, or a negative errno. */
static int take_out(struct own_fd *own)
{
	int fd = (int)sys(SYS_fcntl, own_fd(own), F_DUPFD_CLOEXEC, 0);

	own_close(own);
	return fd;
}

/*
 * Reads the reply to the first request on @control, and returns @control. On failure it gives the
 * connection up, and returns a negative errno. If @control is a negative errno, it returns that.
 */
static int await_welcome(int control, struct control_message *message, struct fd_list *fds)
{
	int result;

	if (control < 0)
		return control;
	result = dial_receive(control, message, fds, WAIT_BOUNDED) ?: message->result;
	if (result == -ETIMEDOUT && !in_vfork_child())
		own_adopt(&unanswered, control);
	else if (result)
		sys(SYS_close, control);
	return result ?: control;
}

/* As await_welcome(), but first sends a copy of @request, with @fd unless that is -1. */
static int introduce(int control, const struct control_message *request, int fd,
		     struct control_message *reply, struct fd_list *fds)
{
	int error;

	*reply = *request;
	error = control < 0 ? 0 : dial_ask(control, reply, fd, WAIT_BOUNDED);
	if (error)
		sys(SYS_close, control);
	return await_welcome(error ?: control, reply, fds);
}

/* Asks to attach, or with an arena to rejoin. Returns the connection or a negative errno. */
static int ask_to_join(struct control_message *message, struct fd_list *fds)
{
	const struct control_message request = *message;
	int control = -ENOENT;
	struct ticket ticket;

	if (own_fd(&unanswered) >= 0) {
		control = await_welcome(take_out(&unanswered), message, fds);
		/* The earlier request may have had another condition than this one. */
		if (control != CONTROL_NO_DEVICE)
			return control;
	}
	if (session.arena)
		return introduce(dial(session.daemons_user), &request, own_fd(&session.arena_fd),
				 message, fds);
	/* An entry serves once, and only with the acceld that made it. */
	if (own_fd(&session.entry) >= 0)
		control = introduce(take_out(&session.entry), &request, -1, message, fds);
	if (control >= 0 || control == -ETIMEDOUT)
		return control;
	ticket = ticket_find();
	return introduce(dial(ticket.owner), &request, ticket.fd, message, fds);
}

static int attach(void)
{
	struct control_message message = { .op = CONTROL_ATTACH, .id = wanted };
	struct fd_list fds = { 0 };
	int control = ask_to_join(&message, &fds), result = -EMFILE;

	if (control < 0) {
		fd_list_close(&fds);
		return control;
	}
	session.daemons_user = dial_peer_user(control);
	if (own_adopt(&session.control, control) && fds.count == 2 &&
	    own_adopt(&session.fast_doorbell, fds.fds[--fds.count]) &&
	    own_adopt(&session.arena_fd, fds.fds[--fds.count]))
		result = arena_map(own_fd(&session.arena_fd), message.id);
	fd_list_close(&fds);
	if (result) {
		own_close(&session.control);
		own_close(&session.fast_doorbell);
		own_close(&session.arena_fd);
		return result;
	}
	use_token(message.id);
	compare_pids();
	session_keep_reserve();
	return 0;
}

static void copy_bits(_Atomic uint64_t *to, const _Atomic uint64_t *from, size_t words)
{
	for (size_t word = 0; word < words; word++) {
		if (load_relaxed(&from[word]))
			atomic_fetch_or(&to[word], load_relaxed(&from[word]));
	}
}

/*
 * Moves a process that was forked while no acceld ran into the slot that it has now been given.
 * Until now, slot 0 has kept its sockets and ready sets alive.
 */
static void take_own_slot(uint32_t token)
{
	struct holder *holder = &session.arena->holders[token % MAX_PROCESSES];

	copy_bits(holder->endpoints, private_holder.endpoints,
		  ARRAY_SIZE(private_holder.endpoints));
	copy_bits(holder->ready_sets, private_holder.ready_sets,
		  ARRAY_SIZE(private_holder.ready_sets));
	use_token(token);
}

/* Shows our arena to a new acceld, so that the epoll sets and listeners in it keep working. */
static int rejoin(void)
{
	struct control_message message = { .op = CONTROL_REJOIN, .id = session.token };
	struct fd_list fds = { 0 };
	int control = ask_to_join(&message, &fds);

	/* acceld does not know our token, so our slot may belong to another process by now. */
	if (control == -ESTALE)
		session.holder = &private_holder;
	if (control == -ESTALE || control == -EPERM)
		session.shut_out = true;
	if (control < 0)
		return control;
	/* Until we have sent CONTROL_HELLO, we may hang up and try again later. */
	if (!arena_reach_holder(message.id)) {
		fd_list_close(&fds);
		sys(SYS_close, control);
		return -ENOMEM;
	}
	if (!fds.count || !own_replace(&session.fast_doorbell, fds.fds[0])) {
		sys(SYS_close, control);
		return -EMFILE;
	}
	if (!own_replace(&session.control, control))
		return -EMFILE;
	if (message.id != session.token)
		take_own_slot(message.id);
	store_relaxed(&session.daemon_generation, message.daemon_generation);
	compare_pids();
	session.lost = false;
	session_tell(CONTROL_HELLO, 0, 0);
	return 0;
}

void session_lose(int error)
{
	struct pollfd control = { own_fd(&session.control), POLLRDHUP };
	/* A draining acceld sends handoffs until it closes the connection. */
	bool is_draining = session_is_stale();

	assert_holds(RANK_PROCESS);
	/* A vfork child only waits for the handoffs. Reading them is left to its parent. */
	if (in_vfork_child()) {
		while (is_draining && sys(SYS_ppoll, &control, 1, NULL) == -EINTR)
			continue;
		return;
	}
	if (!atomic_exchange(&session.lost, true))
		session.on_lost(error, is_draining);
}

void session_hang_up(int error)
{
	assert_holds(RANK_PROCESS);
	sys(SYS_shutdown, own_fd(&session.control), SHUT_RDWR);
	if (atomic_load(&session.arena->daemon_generation) ==
	    (session.daemon_generation | DAEMON_DRAINING))
		log_at(LOG_INFO, "acceld has handed its connections to the kernel");
	else
		log_at(LOG_ERROR, "lost acceld (%s); connections that it still had are reset",
		       strerrordesc_np(-error));
	/* If acceld withdrew our token, it closed our sockets and may have reused our slot. */
	if (atomic_load(&session.arena->tokens[session.token % MAX_PROCESSES]) != session.token) {
		session.holder = &private_holder;
		session.shut_out = true;
	}
}

/*
 * Tells one acceld from the next without asking either, since each makes the control socket's file
 * anew. Returns 0 if that file is out of reach.
 */
static uint64_t control_file_stamp(void)
{
	int fd = (int)sys(SYS_openat, AT_FDCWD, settings.socket, O_PATH | O_CLOEXEC);
	struct stat status = { 0 };

	if (fd < 0)
		return 0;
	sys(SYS_fstat, fd, &status);
	sys(SYS_close, fd);
	return (uint64_t)status.st_ctim.tv_sec * 1000000000 + (uint64_t)status.st_ctim.tv_nsec;
}

bool session_daemon_may_run(void)
{
	return control_file_stamp();
}

/* As attach(), but does not ask an acceld again that has said that it lacks the network device. */
static int attach_unless_refused(void)
{
	static uint64_t refused_by[ATTACH_IF_PORT + 1];
	uint64_t stamp = control_file_stamp();
	int result = stamp && stamp == refused_by[wanted] ? CONTROL_NO_DEVICE : attach();

	refused_by[wanted] = result == CONTROL_NO_DEVICE ? stamp : 0;
	return result;
}

bool session_may_try(void)
{
	return clock_now() >= next_try;
}

int session_find_daemon(void)
{
	static int result;
	uint64_t interval = session.arena ? REJOIN_INTERVAL : RETRY_INTERVAL;
	int before = result;

	assert_holds(RANK_PROCESS);
	if (!session_may_try())
		return result;
	result = session.arena ? rejoin() : attach_unless_refused();
	next_try =
		!result ? 0 : clock_now() + (result == -ETIMEDOUT ? RETRY_AFTER_TIMEOUT : interval);
	if (!result)
		log_at(LOG_INFO, "attached to acceld at %s", settings.socket);
	else if (result != before && result == CONTROL_NO_DEVICE)
		log_at(LOG_INFO, "acceld at %s has no network device, and serves only this host",
		       settings.socket);
	else if (result != before)
		log_at(LOG_ERROR, "using the kernel, not acceld at %s: %s", settings.socket,
		       session_error_text(result));
	return result;
}

/* Our acceld has gone, or is draining. Returns 0 if the process has rejoined another. */
COLD static int recover(void)
{
	if (!session.lost)
		session_lose(-ECONNRESET);
	if (!in_vfork_child())
		session.recover();
	return session.lost ? -ECONNRESET : 0;
}

/* Returns 0 if acceld answers again, and all that had to wait for it is done. */
COLD static int catch_up(void)
{
	daemon_watch_stall();
	if (!daemon_is_stalled() && !in_vfork_child()) {
		store_relaxed(&session.is_behind, false);
		session.catch_up();
	}
	return session.lost ? -ECONNRESET : load_relaxed(&session.is_behind) ? -ETIMEDOUT : 0;
}

int session_attach_if(enum attach_condition condition)
{
	int result = 0;

	assert_may_lock(RANK_READY_SET);
	process_lock();
	wanted = settings.pin ? ATTACH_ALWAYS : condition;
	/* Having no port is no fault, so it is not logged and delays no attach for a takeover. */
	if (unlikely(!session.arena))
		result = wanted == ATTACH_IF_PORT && session_may_try() ? attach_unless_refused()
								       : session_find_daemon();
	else if (unlikely(session.lost || session_is_stale()))
		result = recover();
	if (unlikely(!result && load_relaxed(&session.is_behind)))
		result = catch_up();
	process_unlock();
	return result;
}

int session_attach(void)
{
	/* An entry serves only one process, so it must not be left for a fork to copy. */
	return session.arena || session_takes_short_cut() || settings.pin ||
			       own_fd(&session.entry) >= 0
		       ? session_attach_if(ATTACH_IF_DEVICE)
		       : CONTROL_NO_DEVICE;
}

/* Closes each descriptor that leads to the arena. The reserve is a copy of the arena's. */
static void close_descriptors(void)
{
	session.holder = &private_holder;
	store_relaxed(&session.was_shared, false);
	store_relaxed(&session.is_behind, false);
	own_close(&unanswered);
	own_close(&session.control);
	own_close(&session.fast_doorbell);
	own_close(&session.arena_fd);
	own_drop_reserve();
}

void session_leave(void)
{
	assert_holds(RANK_PROCESS);
	session.lost = session.shut_out = true;
	close_descriptors();
	own_close(&session.entry);
	if (session.arena)
		arena_blank_out();
}

void session_detach(void)
{
	assert_holds(RANK_PROCESS);
	close_descriptors();
	arena_unmap();
	memset(&private_holder, 0, sizeof(private_holder));
	session.lost = session.shut_out = false;
	store_relaxed(&session.daemon_generation, 0);
	next_try = 0;
}

int session_fetch_entry(void)
{
	struct control_message request = { .op = CONTROL_SEPARATE };
	struct fd_list received = { 0 };

	return session_request(&request, -1, &received) >= 0 && received.count ? received.fds[0]
									       : -1;
}

void session_ask_for_entry(void)
{
	int entry = session_fetch_entry();

	assert_holds(RANK_PROCESS);
	if (entry >= 0)
		own_adopt(&session.entry, entry);
}

void session_poll(void)
{
	struct pollfd control = { own_fd(&session.control), POLLRDHUP };
	struct timespec no_wait = { 0, 0 };

	assert_holds(RANK_PROCESS);
	if (!session.lost && sys(SYS_ppoll, &control, 1, &no_wait) > 0)
		session_lose(-ECONNRESET);
}

/*
 * Gives a forked child its token, and records its process id in the arena. acceld may die before it
 * reads the child's CONTROL_HELLO, and the next one needs the id to notice the child's end.
 */
static void inherit_identity(uint32_t token)
{
	/* getppid() gives 0 if the child is the first process of a new PID namespace. */
	bool known = session_knows_pids() && sys(SYS_getppid);

	if (!known)
		session.pid_space = 0;
	if (token == UNKNOWN_TOKEN) {
		session.token = token;
		session.signature = known ? SIGNED_BY_PID | (uint32_t)table_owner : token;
	} else if (token) {
		use_token(token);
		if (known)
			store_relaxed(&session.arena->pids[token % MAX_PROCESSES], table_owner);
	}
}

void session_inherit(int control, uint32_t token)
{
	/* Our copy of the parent's connection would hide the parent's death from acceld. */
	own_close(&session.control);
	inherit_identity(token);
	if (!session.lost && control >= 0 && own_adopt(&session.control, control)) {
		session_tell(CONTROL_HELLO, 0, 0);
		/* Undo what announce_child() may have set. Credentials would hide descriptors. */
		sys(SYS_setsockopt, own_fd(&session.control), SOL_SOCKET, SO_PASSCRED,
		    &(int){ false }, sizeof(int));
		return;
	}
	/* acceld drained during the fork. We have inherited the sockets that it handed off. */
	if (session.lost && control >= 0) {
		sys(SYS_close, control);
		return;
	}
	memset(&private_holder, 0, sizeof(private_holder));
	session.holder = &private_holder;
	session.shut_out |= token != UNKNOWN_TOKEN;
	session.lost = true;
}
