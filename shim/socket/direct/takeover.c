/*
 * Moves a tracked connection to the fast path, once acceld has said that it could serve it. The
 * descriptors then stand for a struct sock, and the muted kernel socket is its placeholder.
 *
 * No other thread may be using the kernel's socket. So this thread sets STAGE_MOVING and then looks
 * for their calls, while they count or mark a call and then look at the stage.
 */
#include <fcntl.h>
#include <sys/resource.h>

#include "shim/socket/direct/poll_list.h"

/* A connection is given up for now if it has not been idle after any of this many calls. */
#define MOST_TRIES 32

/*
 * A pure sender is never idle. On a DPDK port, where the kernel is slow, its last try waits this
 * long for the send queue to empty. That covers a delayed ACK.
 */
#define LONGEST_PAUSE (50 * MILLISECOND)
#define PAUSE_STEP 200
/* After a pause the process takes none for this many times as long. */
#define PAUSE_SPACING 3

/* One close in this many is examined for the short cut, but not within this time of the last. */
#define EXAMINE_EVERY 8
#define EXAMINE_INTERVAL (10 * MILLISECOND)

static bool pause_until_idle(int fd)
{
	static _Atomic uint64_t not_before;
	const struct timespec step = to_timespec(PAUSE_STEP);
	const uint64_t start = clock_now();
	uint64_t now = start;
	bool is_idle = false;

	if (now < load_relaxed(&not_before))
		return false;
	for (; !is_idle && now - start < LONGEST_PAUSE && !call_is_interrupted(NULL);
	     now = clock_now()) {
		sys(SYS_nanosleep, &step, NULL);
		is_idle = !socket_unacknowledged(fd);
	}
	store_relaxed(&not_before, now + PAUSE_SPACING * (now - start));
	return is_idle;
}

static bool entry_is_stale(struct tracked *conn)
{
	struct custody_record *record = custody_record(&conn->custody);
	const pid_t editor = record ? atomic_load(&record->entry_editor) : 0;

	return editor && editor != table_owner;
}

bool takeover_is_possible(struct tracked *conn)
{
	struct epoll_set *set;

	assert_holds(RANK_PROCESS);
	conn_lock(conn);
	set = entry_set(conn);
	conn_unlock(conn);
	return custody_is_sole(&conn->custody) && !load_relaxed(&conn->has_unknown_pollers) &&
	       (!set ||
		(!(set->poll_list.is_forked && entry_is_stale(conn)) && epoll_may_promote(set)));
}

/* Whether a hand-back could put a new socket under each of the connection's numbers. */
static bool is_within_limit(struct tracked *conn, int fd)
{
	struct rlimit limit = { 0 };
	int highest = conn->file.fd_count == 1 ? fd : load_relaxed(&table_end) - 1;

	sys(SYS_prlimit64, 0, RLIMIT_NOFILE, NULL, &limit);
	return (rlim_t)highest < limit.rlim_max;
}

/* Keeps all other calls off the connection, and returns true, unless one is in the kernel now. */
static bool begin_move(struct tracked *conn, struct epoll_set *set)
{
	bool is_free;

	conn_lock(conn);
	atomic_store(&conn->stage, STAGE_MOVING);
	is_free = !custody_has_calls(&conn->custody, ONE_READER) &&
		  !custody_has_calls(&conn->custody, ONE_WRITER) && !pollers_may_sleep_on(conn) &&
		  entry_suits_rings(conn) && entry_set(conn) == set && !conn->is_shut_down;
	conn_unlock(conn);
	return is_free;
}

/* Fills in the fresh @sock from the kernel's socket. Returns 0, -EAGAIN or USE_KERNEL. */
static int describe(struct tracked *conn, int fd, struct sock *sock)
{
	int result = options_read(&sock->options, fd, sock->family);

	sock->nonblocking = sys(SYS_fcntl, fd, F_GETFL) & O_NONBLOCK;
	sock->options.congestion = conn->congestion;
	sock->options.set |= (conn->congestion ? 1u << OPT_CONGESTION : 0) |
			     (conn->wants_tls ? 1u << OPT_TLS : 0);
	sock->options.pending = conn->wants_tls ? 1u << OPT_TLS : 0;
	return result;
}

/* The socket is muted and its endpoint cannot be mapped, so only a hand-back can save it. */
static COLD void rescue_unmapped(struct tracked *conn, struct sock *sock, int fd, uint32_t id)
{
	int set_fd;

	conn_lock(conn);
	set_fd = entry_set_fd(conn);
	conn_unlock(conn);
	sys(SYS_epoll_ctl, set_fd, EPOLL_CTL_DEL, conn->entry.fd, NULL);
	accept_into_kernel(id, fd,
			   (sock->nonblocking ? SOCK_NONBLOCK : 0) |
				   (sys(SYS_fcntl, fd, F_GETFD) & FD_CLOEXEC ? SOCK_CLOEXEC : 0),
			   &sock->options);
	for_each_fd(copy, file, FILE_TRACKED) {
		if (file == &conn->file && copy != fd)
			sys(SYS_dup3, fd, copy,
			    sys(SYS_fcntl, copy, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0);
	}
	sys(SYS_epoll_ctl, set_fd, EPOLL_CTL_ADD, conn->entry.fd, &conn->entry.event);
}

static int ask_acceld(struct tracked *conn, struct sock *sock, int fd)
{
	struct control_message request = { .op = CONTROL_TAKE_OVER };
	int id;

	request.open.settings = options_settings(&sock->options);
	id = session_request(&request, fd, NULL);
	/* acceld may have died after it muted the socket, which would then be silent for ever. */
	if (id < 0 && session.lost && socket_has_filter(fd))
		socket_reset(fd);
	if (id < 0)
		return id == -EBUSY			      ? id
		       : request.result == CONTROL_USE_KERNEL ? USE_KERNEL
							      : -EAGAIN;
	if (arena_reach_endpoint((uint32_t)id))
		return id;
	rescue_unmapped(conn, sock, fd, (uint32_t)id);
	return USE_KERNEL;
}

/*
 * Makes the connection's descriptors and epoll entry those of @sock, on endpoint @id. The entry
 * gets @event.
 */
static void finish_move(struct tracked *conn, struct epoll_set *set, struct sock *sock, uint32_t id,
			const struct epoll_event *event)
{
	const int fd = load_relaxed(&conn->file.fd);

	if (set)
		registrations_add(sock, set, conn->entry.fd, event);
	sock_open(sock, id, FILE_CONNECTION);
	placement_begin(sock, conn->peer == PEER_ON_INTERFACE, conn->brief_stays);
	table_replace(&conn->file, &sock->file);
	log_at(LOG_DEBUG, "descriptor %d is taken over by the fast path", fd);
	tally(connections_accelerated, 1);
	tally(connections_kernel, conn->counts_as_kernels ? -1 : 0);
	if (conn->peer == PEER_ON_PORT && load_relaxed(&conn->kernel_read))
		store_relaxed(&session.has_earned_short_cut, true);
	if (sock->kernel_reason != NO_REASON)
		fd_escape(fd, sock->kernel_reason);
}

/*
 * Returns 0, -EBUSY if a later call may do better, -EAGAIN if acceld cannot serve it now,
 * -EPERM if the process keeps it from that for now, or USE_KERNEL. @rearming is the event of an
 * EPOLL_CTL_MOD that is to be carried out too, or NULL.
 */
static int move(struct tracked *conn, int fd, const struct epoll_event *rearming)
{
	struct epoll_set *set;
	struct sock *sock;
	int result;

	assert_holds(RANK_PROCESS);
	if (!takeover_is_possible(conn) || !is_within_limit(conn, fd) || !own_has_room())
		return -EPERM;
	if (daemon_is_stalled() || session_attach_if(ATTACH_IF_DEVICE) || !session_has_device())
		return -EAGAIN;
	session_keep_reserve();
	conn_lock(conn);
	set = entry_set(conn);
	conn_unlock(conn);
	if ((set && !epoll_promote(set)) || !next_endpoint_is_in_reach())
		return -EPERM;
	/* Only the kernel knows whether a one-shot entry has fired. */
	if (!begin_move(conn, set) ||
	    (rearming ? !set : set && conn->entry.event.events & EPOLLONESHOT))
		return -EBUSY;
	sock = sock_create(-1, socket_int_option(fd, SOL_SOCKET, SO_DOMAIN), false);
	if (!sock)
		return -EPERM;
	result = describe(conn, fd, sock) ?: ask_acceld(conn, sock, fd);
	if (result > 0)
		finish_move(conn, set, sock, (uint32_t)result, rearming ?: &conn->entry.event);
	else
		file_put(&sock->file);
	return min_of(result, 0);
}

static bool is_idle(struct tracked *conn, int fd, bool is_last_try)
{
	return !socket_unacknowledged(fd) ||
	       (is_last_try && conn->peer == PEER_ON_PORT && pause_until_idle(fd));
}

static bool try_takeover(struct tracked *conn, int fd, const struct epoll_event *rearming)
{
	const bool is_last_try = settings.takeover == TAKEOVER_AUTO &&
				 atomic_fetch_add(&conn->calls_in_stage, 1) >= MOST_TRIES;
	const bool may_try = is_idle(conn, fd, is_last_try);
	int result = -EBUSY;

	if ((!may_try && !is_last_try) || in_vfork_child())
		return false;
	process_lock();
	if (load_relaxed(&conn->stage) != STAGE_ELIGIBLE ||
	    file_peek(fd, FILE_TRACKED) != &conn->file) {
		process_unlock();
		return false;
	}
	/* The descriptor may have been closed past the hooks, and its number reused. */
	if (socket_cookie(fd) != conn->cookie)
		result = USE_KERNEL;
	else if (may_try)
		result = move(conn, fd, rearming);
	if (result)
		atomic_store(&conn->stage,
			     result == -EBUSY && !is_last_try ? STAGE_ELIGIBLE : STAGE_KERNEL);
	if (result == USE_KERNEL)
		conn_leave_to_kernel(conn, fd);
	else if (result == -EAGAIN || (result == -EPERM && settings.takeover != TAKEOVER_AUTO))
		evidence_hold_off(&conn->evidence, clock_now(), RETRY_INTERVAL);
	else if (result && load_relaxed(&conn->stage) == STAGE_KERNEL)
		evidence_note_end(&conn->evidence, (struct gain){ 0 });
	process_unlock();
	return !result;
}

bool takeover_try(struct tracked *conn, int fd)
{
	return load_relaxed(&conn->stage) == STAGE_ELIGIBLE && try_takeover(conn, fd, NULL);
}

bool takeover_before_rearming(struct tracked *conn, int set_fd, int fd,
			      const struct epoll_event *event)
{
	const struct epoll_entry *entry = &conn->entry;

	return load_relaxed(&conn->stage) == STAGE_ELIGIBLE && entry->list &&
	       &set_of(entry->list)->file == file_peek(set_fd, FILE_EPOLL) && entry->fd == fd &&
	       entry->event.events & EPOLLONESHOT && !(event->events & EPOLLEXCLUSIVE) &&
	       try_takeover(conn, fd, event);
}

bool tracked_take_over_now(int fd)
{
	struct tracked *conn = as_tracked(file_enter(fd, FILE_TRACKED));
	bool is_taken;

	if (!conn)
		return false;
	if (!has_rings(conn) && conn->peer != PEER_LOCAL)
		offer_consider(conn, fd, true);
	is_taken = takeover_try(conn, fd);
	file_leave(&conn->file);
	return is_taken;
}

void takeover_await(void)
{
	process_lock();
	process_unlock();
}

void short_cut_consider(struct tracked *conn, int fd)
{
	static uint32_t closes;
	static uint64_t not_before;
	uint64_t now;

	assert_holds(RANK_PROCESS);
	if (++closes % EXAMINE_EVERY || session_takes_short_cut() ||
	    !load_relaxed(&conn->kernel_read) || (now = clock_now()) < not_before)
		return;
	not_before = now + EXAMINE_INTERVAL;
	if (socket_seems_local(fd) || !conn_is_seen_whole(conn, fd))
		return;
	not_before = now + SECOND;
	if (!session_attach_if(ATTACH_IF_PORT) && session_has_port())
		store_relaxed(&session.has_earned_short_cut, true);
}
