/*
 * Offers busy connections to acceld, and takes the rings that it grants. For a remote peer acceld
 * only says whether the fast path could serve the connection, and takeover.c does the rest.
 *
 * The program never waits for acceld, but under the modes for tests. A request is only sent, and a
 * later read or write of a waiting connection looks for the reply. All state is under the process
 * lock.
 */
#include <fcntl.h>
#include <sys/mman.h>

#include "shim/daemon/dial.h"
#include "shim/daemon/ticket.h"
#include "shim/socket/direct/conn.h"
#include "shim/socket/wait/epoll.h"

/* After acceld has refused a remote connection, no other is offered for this long. */
#define REFUSAL_SPACING (2 * MILLISECOND)
/* Sockets are sent only this soon after a ping that acceld has answered. */
#define PING_LIFE (20 * MILLISECOND)

/* A connection that waits for acceld looks for messages at least once in this many calls. */
#define LOOK_EVERY 32

#define MOST_UNANSWERED 32

static struct {
	struct own_fd control;
	uint64_t next_dial;
	uint64_t pinged_at; /* if a ping or the first request is unanswered; else 0 */
	uint64_t last_offer_at;
	uint64_t next_remote_offer;
	bool shares_interface; /* this acceld's device, as far as is known */
	int dial_error;	       /* the last one that was logged */
	struct tracked *wanted;
	/* The offers that acceld has yet to answer, oldest first. Each holds a reference. */
	struct tracked *unanswered[MOST_UNANSWERED];
	uint32_t sent, answered;
} offers = { .control.movable = true, .control.closed_at_fork = true };

static void set_stage(struct tracked *conn, enum stage stage)
{
	atomic_store(&conn->stage, stage);
	store_relaxed(&conn->calls_in_stage, 0);
}

static void take_refusal(struct tracked *conn, int result)
{
	const uint64_t now = clock_now();

	set_stage(conn, STAGE_KERNEL);
	evidence_hold_off(&conn->evidence, now, RETRY_INTERVAL);
	if (conn->peer != PEER_LOCAL && result != CONTROL_USE_KERNEL &&
	    settings.takeover == TAKEOVER_AUTO)
		offers.next_remote_offer =
			now + (result == CONTROL_NO_DEVICE ? RETRY_INTERVAL : REFUSAL_SPACING);
	if (result == CONTROL_USE_KERNEL)
		conn_leave_to_kernel(conn, load_relaxed(&conn->file.fd));
}

static bool is_better_in_kernel(struct tracked *conn)
{
	return conn->peer != PEER_LOCAL && offers.shares_interface &&
	       load_relaxed(&conn->evidence.loses_on_interface);
}

static void take_answer(int result)
{
	struct tracked *conn = offers.unanswered[offers.answered++ % MOST_UNANSWERED];
	const bool is_awaited = load_relaxed(&conn->stage) == STAGE_OFFERED;

	conn->offer_is_unanswered = false;
	if (is_awaited && (result == CONTROL_ON_INTERFACE || result == CONTROL_ON_PORT)) {
		offers.shares_interface = result == CONTROL_ON_INTERFACE;
		conn->peer = offers.shares_interface ? PEER_ON_INTERFACE : PEER_ON_PORT;
		set_stage(conn, is_better_in_kernel(conn) ? STAGE_KERNEL : STAGE_ELIGIBLE);
	} else if (is_awaited && result) {
		take_refusal(conn, result);
	}
	file_put(&conn->file);
}

static void hang_up(void)
{
	own_close(&offers.control);
	offers.pinged_at = 0;
	offers.shares_interface = false;
	while (offers.answered != offers.sent)
		take_answer(-EAGAIN);
	while (offers.wanted) {
		set_stage(offers.wanted, STAGE_KERNEL);
		conn_list_remove(offers.wanted);
	}
	for_each_fd(fd, file, FILE_TRACKED) {
		if (load_relaxed(&as_tracked(file)->stage) == STAGE_OFFERED)
			set_stage(as_tracked(file), STAGE_KERNEL);
	}
}

static void lose_daemon(void)
{
	hang_up();
	offers.next_dial = clock_now() + RETRY_INTERVAL;
	for (struct tracked *conn = keeper_first(); conn; conn = conn->next) {
		conn_lock(conn);
		/* Nobody watches the firewall any more. */
		direct_leave(conn, load_relaxed(&conn->file.fd), REASON_stopping);
		conn_unlock(conn);
	}
}

void offers_check_daemon(void)
{
	struct pollfd control = { own_fd(&offers.control), POLLRDHUP };
	struct timespec no_wait = { 0, 0 };

	assert_holds(RANK_PROCESS);
	if (sys(SYS_ppoll, &control, 1, &no_wait) > 0)
		lose_daemon();
}

void offers_rest(void)
{
	assert_holds(RANK_PROCESS);
	if (!offers.wanted && clock_now() - offers.last_offer_at >= OFFER_LIFE)
		hang_up();
}

static bool send_request(int control, enum control_op op, uint32_t id, int fd)
{
	return dial_send(control, &(struct control_message){ .op = op, .id = id }, fd) > 0;
}

int offers_dial(void)
{
	const struct ticket ticket = ticket_find();
	int control = dial_without_waiting(ticket.owner);

	if (control < 0 || send_request(control, CONTROL_JOIN_DIRECT, 0, ticket.fd))
		return control;
	sys(SYS_close, control);
	return -ECONNRESET;
}

static void expect_answer(struct tracked *conn)
{
	atomic_fetch_add(&conn->file.refs, 1);
	offers.unanswered[offers.sent++ % MOST_UNANSWERED] = conn;
	conn->offer_is_unanswered = true;
}

static void send_offers(uint64_t now)
{
	while (offers.wanted && offers.sent - offers.answered < MOST_UNANSWERED) {
		struct tracked *conn = offers.wanted;
		int fd = load_relaxed(&conn->file.fd);
		bool is_sent =
			fd >= 0 && !is_better_in_kernel(conn) &&
			socket_cookie(fd) == conn->cookie &&
			send_request(own_fd(&offers.control), CONTROL_OFFER, (uint32_t)fd, fd);

		set_stage(conn, is_sent ? STAGE_OFFERED : STAGE_KERNEL);
		if (is_sent) {
			expect_answer(conn);
			conn->offered_as = fd;
			conn->offered_at = offers.last_offer_at = now;
		}
		conn_list_remove(conn);
	}
}

static void take_grant(const struct control_message *message, int memory_fd)
{
	long memory = sys(SYS_mmap, NULL, sizeof(struct direct_rings), PROT_READ | PROT_WRITE,
			  MAP_SHARED, memory_fd, 0);
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	struct ring_pair rings = { (struct direct_rings *)memory, message->grant.side % 2 };
	int fd = (int)(message->id % MAX_FDS);
	struct tracked *conn = as_tracked(file_peek(fd, FILE_TRACKED));
	bool is_awaited = conn && conn->cookie == message->grant.cookie &&
			  conn_prepare_takeover(conn) &&
			  load_relaxed(&conn->stage) == STAGE_OFFERED;
	bool has_keeper;

	if (is_awaited)
		set_stage(conn, STAGE_KERNEL);
	if (memory < 0)
		return;
	/* A child must not see the bytes of a connection that it has closed. */
	sys(SYS_madvise, memory, sizeof(struct direct_rings), MADV_DONTFORK);
	sys(SYS_madvise, memory, sizeof(struct direct_rings), MADV_DONTDUMP);
	has_keeper = is_awaited && keeper_start();
	if (has_keeper && direct_attach(conn, fd, rings, message->grant.peer))
		return;
	if (is_awaited)
		store_relaxed(&ring_ours(rings)->report.left_for,
			      (has_keeper ? REASON_shared : REASON_resources) + 1);
	rings_release(rings);
	if (is_awaited)
		evidence_hold_off(&conn->evidence, clock_now(), RETRY_INTERVAL);
}

/* Returns false if acceld has gone, or has refused this process. */
static bool take_message(const struct control_message *message, struct fd_list *received)
{
	uint64_t now = clock_now();

	if (message->op == CONTROL_GRANT) {
		take_grant(message, received->count ? received->fds[0] : -1);
	} else if ((message->op == CONTROL_OFFER || message->op == CONTROL_WITHDRAW) &&
		   offers.answered != offers.sent) {
		take_answer(message->result);
	} else {
		/* Under the modes for tests the caller has waited, so the answer is fresh. */
		if (!message->result &&
		    (now - offers.pinged_at < PING_LIFE || settings.takeover != TAKEOVER_AUTO))
			send_offers(now);
		offers.pinged_at = 0;
		return !message->result;
	}
	return true;
}

static void log_failure(int error)
{
	if (error != offers.dial_error)
		log_at(LOG_ERROR, "using the kernel, not acceld at %s: %s", settings.socket,
		       session_error_text(error));
	offers.dial_error = error;
}

static void read_messages(void)
{
	while (own_fd(&offers.control) >= 0) {
		struct control_message message;
		struct fd_list received = { 0 };
		ssize_t length = message_receive(own_fd(&offers.control), &message, sizeof(message),
						 &received, MSG_DONTWAIT);
		bool is_good = length > 0 && control_reply_is_valid(&message, (size_t)length) &&
			       take_message(&message, &received);

		fd_list_close(&received);
		if (length == -EAGAIN)
			return;
		if (!is_good) {
			if (length > 0)
				log_failure(message.version != PROTOCOL_VERSION ? -EPROTO
										: message.result ?: -EPROTO);
			else
				log_at(LOG_INFO, "acceld at %s has stopped, or is draining",
				       settings.socket);
			lose_daemon();
		}
	}
}

/* Reads what acceld has sent, and takes the next step for the connections that are wanted. */
static void advance(uint64_t now)
{
	int control;

	read_messages();
	if (!offers.wanted || offers.pinged_at || offers.answered != offers.sent)
		return;
	offers.pinged_at = now;
	if (own_fd(&offers.control) >= 0) {
		if (!send_request(own_fd(&offers.control), CONTROL_PING, 0, -1))
			lose_daemon();
		return;
	}
	control = own_has_room() ? offers_dial() : -EMFILE;
	if (control < 0)
		log_failure(control);
	if (control < 0 || !own_adopt(&offers.control, control))
		lose_daemon();
}

bool conn_is_seen_whole(struct tracked *conn, int fd)
{
	struct observation seen = {
		.by_hooks = { load_relaxed(&conn->kernel_read),
			      load_relaxed(&conn->kernel_written) },
		.nonblocking_by_hooks = load_relaxed(&conn->nonblocking),
		.nonblocking_by_kernel = sys(SYS_fcntl, fd, F_GETFL) & O_NONBLOCK,
	};
	bool is_seen;

	conn_lock(conn);
	seen.is_waited_for = load_relaxed(&conn->was_polled) || entry_is_waited_for(conn);
	is_seen = settings.takeover != TAKEOVER_AUTO ||
		  ((conn->peer == PEER_LOCAL ? socket_read_counts
					     : socket_read_rough_counts)(fd, &seen.by_kernel) &&
		   evidence_hooks_see_all(&conn->evidence, &seen));
	conn_unlock(conn);
	/* Another holder may have changed the flag, by a hook of its own. */
	if (custody_record(&conn->custody))
		store_relaxed(&conn->nonblocking, seen.nonblocking_by_kernel);
	return is_seen;
}

static bool is_ready(struct tracked *conn, int fd)
{
	bool suits;

	conn_lock(conn);
	suits = entry_suits_rings(conn) && !conn->is_shut_down;
	conn_unlock(conn);
	return suits && conn_is_seen_whole(conn, fd);
}

static void want(struct tracked *conn, int fd, uint64_t now)
{
	struct custody_record *record = custody_record(&conn->custody);
	int result;

	/* A socket that is still connecting has no peer to show. */
	if (conn->peer == PEER_UNKNOWN && socket_is_established(fd))
		conn->peer = socket_seems_local(fd) ? PEER_LOCAL : PEER_REMOTE;
	if (conn->peer == PEER_UNKNOWN || is_better_in_kernel(conn) ||
	    (conn->peer != PEER_LOCAL && now < offers.next_remote_offer))
		return;
	result = record && atomic_load(&record->has_escaped) ? USE_KERNEL
							     : socket_suits_takeover(fd);
	if (result == USE_KERNEL)
		conn_leave_to_kernel(conn, fd);
	if (result)
		return;
	if (custody_is_elsewhere(&conn->custody) || !is_ready(conn, fd) ||
	    !(conn->peer == PEER_LOCAL || takeover_is_possible(conn)))
		return;
	conn->cookie = socket_cookie(fd);
	set_stage(conn, STAGE_WANTED);
	conn_list_add(&offers.wanted, conn);
}

/* Waits until acceld has answered the offer of @conn, or counts as stalled. */
static void await_answer(struct tracked *conn)
{
	while ((conn->offer_is_unanswered || load_relaxed(&conn->stage) == STAGE_WANTED) &&
	       daemon_await(own_fd(&offers.control), POLLIN))
		advance(clock_now());
}

static bool is_time_to_look(struct tracked *conn)
{
	uint32_t calls = load_relaxed(&conn->calls_in_stage) + 1;

	store_relaxed(&conn->calls_in_stage, calls);
	return load_relaxed(&conn->stage) != STAGE_KERNEL &&
	       (!(calls & (calls - 1)) || calls % LOOK_EVERY == 0 ||
		settings.takeover != TAKEOVER_AUTO);
}

void offer_consider(struct tracked *conn, int fd, bool is_due)
{
	const bool is_eager = settings.takeover != TAKEOVER_AUTO;
	uint64_t now = clock_now();
	bool is_busy = is_eager ? now >= load_relaxed(&conn->evidence.not_before)
				: is_due && evidence_is_busy(&conn->evidence, now);

	if (load_relaxed(&conn->stage) >= STAGE_ELIGIBLE || (!is_time_to_look(conn) && !is_busy) ||
	    in_vfork_child())
		return;
	process_lock();
	/* acceld may have forgotten the offer. */
	if (load_relaxed(&conn->stage) == STAGE_OFFERED && !conn->offer_is_unanswered &&
	    now >= conn->offered_at + OFFER_LIFE) {
		read_messages();
		if (load_relaxed(&conn->stage) == STAGE_OFFERED)
			set_stage(conn, STAGE_KERNEL);
	}
	/* While we waited for the lock, a vfork() child may have ruled a takeover out. */
	if (is_busy && load_relaxed(&conn->stage) == STAGE_KERNEL && now >= offers.next_dial &&
	    now >= load_relaxed(&conn->evidence.not_before) && !conn->offer_is_unanswered &&
	    file_peek(fd, FILE_TRACKED) == &conn->file)
		want(conn, fd, now);
	if (load_relaxed(&conn->stage) != STAGE_KERNEL || conn->offer_is_unanswered)
		advance(now);
	if (is_eager)
		await_answer(conn);
	process_unlock();
}

/*
 * Does what the last close would, for a socket that an unread offer keeps open. That takes an
 * acceld that has stalled just after it answered a ping.
 */
static void close_despite_offer(struct tracked *conn)
{
	const int fd = load_relaxed(&conn->file.fd);
	struct linger linger = { 0 };
	socklen_t size = sizeof(linger);

	/* On Linux the socket also stays open for another holder, or another thread's call. */
	if (!custody_is_sole(&conn->custody) || custody_has_calls(&conn->custody, ONE_READER) ||
	    custody_has_calls(&conn->custody, ONE_WRITER) || socket_cookie(fd) != conn->cookie)
		return;
	conn_lock(conn);
	sys(SYS_epoll_ctl, entry_set_fd(conn), EPOLL_CTL_DEL, conn->entry.fd, NULL);
	conn_unlock(conn);
	sys(SYS_getsockopt, fd, SOL_SOCKET, SO_LINGER, &linger, &size);
	if (socket_unread(fd) || (linger.l_onoff && !linger.l_linger))
		socket_reset(fd);
	else
		sys(SYS_shutdown, fd, SHUT_RDWR);
}

void offer_withdraw(struct tracked *conn, bool stays_open)
{
	const bool was_offered = load_relaxed(&conn->stage) == STAGE_OFFERED;

	assert_holds(RANK_PROCESS);
	if (has_rings(conn))
		return;
	if (load_relaxed(&conn->stage) == STAGE_WANTED)
		conn_list_remove(conn);
	set_stage(conn, STAGE_KERNEL);
	if ((!was_offered && !conn->offer_is_unanswered) || in_vfork_child())
		return;
	await_answer(conn);
	if (conn->offer_is_unanswered && !stays_open)
		close_despite_offer(conn);
	/* Or the peer would get rings for which nobody comes. acceld notices a close by itself. */
	if (was_offered && stays_open && !conn->offer_is_unanswered &&
	    offers.sent - offers.answered < MOST_UNANSWERED &&
	    send_request(own_fd(&offers.control), CONTROL_WITHDRAW, (uint32_t)conn->offered_as,
			 -1)) {
		expect_answer(conn);
		await_answer(conn);
	}
}

bool offers_wake_sleeper(int set_fd)
{
	/* The control connection is always writable. The wait drops events with this tag. */
	struct epoll_event event = { EPOLLOUT | EPOLLONESHOT, { .u64 = make_tag(0, 0) } };
	int control = own_pin(&offers.control);
	bool has_woken;

	if (control < 0)
		return false;
	has_woken = !sys(SYS_epoll_ctl, set_fd, EPOLL_CTL_MOD, control, &event) ||
		    !sys(SYS_epoll_ctl, set_fd, EPOLL_CTL_ADD, control, &event);
	own_unpin(&offers.control);
	return has_woken;
}

void offers_after_fork_in_child(void)
{
	offers.wanted = NULL;
	offers.pinged_at = offers.sent = offers.answered = 0;
}
