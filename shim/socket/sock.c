/* The life of a socket: from fresh to open, and to its shutdown and release. */
#include <unistd.h>

#include "shim/runtime/memory.h"
#include "shim/runtime/report.h"
#include "shim/socket/direct/tracked.h"
#include "shim/socket/fd_handoff.h"
#include "shim/socket/readiness.h"
#include "shim/socket/wait/epoll.h"
#include "shim/socket/wait/ready_set.h"
#include "shim/socket/wait/sleep.h"
#include "shim/socket/wait/wait.h"

static struct slab socks = { .size = sizeof(struct sock) };
static struct sock *by_endpoint[MAX_ENDPOINTS] SPARSE;
/* Why every new socket is left to the kernel, or NO_REASON. Under the process lock. */
static enum reason reason_for_all = NO_REASON;

/*
 * SO_LINGER: close() waits until the peer has acknowledged everything, a signal comes, or the
 * linger time is over.
 */
static void linger(struct endpoint *endpoint, uint32_t id)
{
	const struct linger *option = &endpoint_state(endpoint)->options.linger;
	const uint32_t over = STATUS_FIN_ACKED | STATUS_ENDED | STATUS_MOVING;
	uint64_t deadline = clock_now() + (uint32_t)option->l_linger * SECOND;
	uint32_t status = load_acquire(&endpoint->status);

	if (!(status & STATUS_CONNECTED) || endpoint_unread(endpoint))
		return;
	atomic_fetch_or(&endpoint->requests, REQUEST_SHUT_WRITE);
	session_kick(id);
	while (!(load_acquire(&endpoint->status) & over) && nap_before(deadline))
		continue;
}

static bool is_in_a_set(struct endpoint *endpoint)
{
	for_each_epitem(epitem, endpoint) {
		if (epitem_is_in(epitem, epitem->ready_set))
			return true;
	}
	return false;
}

/* Does nothing if acceld has reused the endpoint since it had @generation. */
static void leave_all_sets(struct endpoint *endpoint, uint32_t generation)
{
	shared_lock(&endpoint_state(endpoint)->lock, RANK_SOCKET);
	if (atomic_load(&endpoint->generation) == generation)
		epitems_drop_all(endpoint);
	shared_unlock(&endpoint_state(endpoint)->lock);
}

/* Gives up this process's hold on the endpoint, and has acceld close it if that was the last. */
static void endpoint_release(uint32_t id)
{
	struct endpoint *endpoint = endpoint_at(id);
	struct sock_state *state = endpoint_state(endpoint);
	uint32_t generation = load_relaxed(&endpoint->generation);
	uint32_t status = load_relaxed(&endpoint->status);
	uint32_t slots;
	bool last, watched;

	if (!(status & STATUS_MOVING) && state->options.linger.l_onoff &&
	    state->options.linger.l_linger &&
	    !another_process_holds(offsetof(struct holder, endpoints), id))
		linger(endpoint, id);

	/*
	 * Once our holder bit is clear, acceld may close the endpoint when another holder dies, and
	 * reuse it. The lock keeps the endpoint's next user waiting, and the generation keeps our
	 * close request from hitting that user's socket.
	 */
	shared_lock(&state->lock, RANK_SOCKET);
	atomic_fetch_and(&session.holder->endpoints[id / 64], ~bit_of(id));
	slots = arena_reach_holders();
	last = slots && !(arena_held_word_below(session.arena, slots,
						offsetof(struct holder, endpoints[id / 64])) &
			  bit_of(id));
	if (last) {
		epitems_drop_all(endpoint);
		/* After a hand-back, acceld may be gone and never release the send chunks. */
		if (status & STATUS_KERNEL)
			sendq_discard(endpoint);
		else
			sendq_trim(endpoint);
		endpoint_request_close(endpoint, generation);
	}
	watched = is_in_a_set(endpoint);
	shared_unlock(&state->lock);
	/* We could not map the other holders' records, so acceld must decide on the close. */
	if (!slots)
		session_tell(CONTROL_REVIEW, id, 0);
	/*
	 * The other holder may be a child that has been reaped. acceld must find that out now,
	 * since the epoll sets must report no event for a closed socket.
	 */
	if (watched && !session_reap() && other_holders_have_ended(id))
		leave_all_sets(endpoint, generation);
	/* An unread descriptor handoff on our control connection may hold the socket open. */
	if (session_is_stale())
		session_await_hand_back();
	/*
	 * A listener is posted even if we were not its last holder. After a restart of acceld the
	 * others may all have yet to rejoin, and then it must take no more clients.
	 */
	if (!last && !(status & STATUS_LISTENER && load_relaxed(&session.daemon_generation)))
		return;
	session_post(id);
	/*
	 * Wait for acceld. When close() returns, a listener must refuse new clients, and acceld
	 * must have closed its own copy of a handed-back socket.
	 */
	if (status & (STATUS_LISTENER | STATUS_REPLACED))
		session_sync();
}

static void release(struct file *file)
{
	struct sock *sock = as_sock(file);

	if (sock->endpoint && !sock_endpoint_is_reused(sock))
		endpoint_release(sock->id);
	process_lock();
	if (by_endpoint[sock->id] == sock)
		by_endpoint[sock->id] = NULL;
	own_close(&sock->kept);
	if (sock->heir)
		tracked_outlive(sock->heir);
	registrations_drop(sock);
	fd_handoff_drop_clients(sock, false);
	slab_return(&socks, sock);
	process_unlock();
}

struct sock *sock_create(int fd, int family, bool nonblocking)
{
	struct sock *sock = fd < MAX_FDS ? slab_take(&socks) : NULL;

	assert_holds(RANK_PROCESS);
	if (!sock)
		return NULL;
	memset(&sock->family, 0, sizeof(*sock) - offsetof(struct sock, family));
	sock->family = family;
	sock->nonblocking = nonblocking;
	sock->kernel_reason = NO_REASON;
	table_add(fd, &sock->file, FILE_FRESH, release);
	return sock;
}

struct sock *sock_of_endpoint(uint32_t id)
{
	assert_holds(RANK_PROCESS);
	return id < MAX_ENDPOINTS ? by_endpoint[id] : NULL;
}

void sockets_leave_to_kernel(enum reason reason)
{
	assert_holds(RANK_PROCESS);
	reason_for_all = reason;
	for_each_fd(fd, file, FILE_SOCKET)
		fd_escape(fd, reason);
}

bool sock_may_open(struct sock *sock, int fd)
{
	assert_holds(RANK_PROCESS);
	if (!session_reaches_port() || in_vfork_child())
		return false;
	if (reason_for_all != NO_REASON)
		sock->kernel_reason = reason_for_all;
	if (fd <= STDERR_FILENO)
		sock->kernel_reason = REASON_standard_stream;
	if (sock->kernel_reason == NO_REASON &&
	    (!next_endpoint_is_in_reach() || !registrations_can_move(sock)))
		sock->kernel_reason = REASON_resources;
	if (sock->kernel_reason == NO_REASON)
		return true;
	log_at(LOG_INFO, "descriptor %d is left to the kernel: %s", fd,
	       reason_text(sock->kernel_reason));
	session_tell(CONTROL_LEFT, 0, sock->kernel_reason);
	return false;
}

void sock_open(struct sock *sock, uint32_t id, enum file_kind kind)
{
	struct endpoint *endpoint = endpoint_at(id);
	struct sock_state *state = endpoint_state(endpoint);

	shared_lock(&state->lock, RANK_SOCKET);
	/*
	 * The endpoint's previous socket may have died with its process, and left epitems and
	 * chunks.
	 */
	epitems_drop_all(endpoint);
	sendq_trim(endpoint);
	memset(&state->nonblocking, 0, sizeof(*state) - offsetof(struct sock_state, nonblocking));
	store_relaxed(&state->nonblocking, sock->nonblocking);
	state->options = sock->options;
	store_release(&state->generation, load_relaxed(&endpoint->generation));
	shared_unlock(&state->lock);

	sock->id = id;
	by_endpoint[id] = sock;
	sock->generation = load_relaxed(&endpoint->generation);
	sock->endpoint = endpoint;
	store_relaxed(&sock->wants_review, settings.takeover == TAKEOVER_RANDOM);
	store_release(&sock->file.kind, kind);
	registrations_move(sock);
}

void sock_forget_endpoint(struct sock *sock)
{
	assert_holds(RANK_PROCESS);
	by_endpoint[sock->id] = NULL;
	sock->endpoint = NULL;
	store_release(&sock->file.kind, FILE_FRESH);
}

static int stop_listening(struct sock *sock, int fd, int how)
{
	int result = (int)sys(SYS_shutdown, fd, how);

	if (!result && how != SHUT_WR) {
		atomic_fetch_or(&sock->endpoint->requests, REQUEST_SHUT_READ);
		session_post(sock->id);
		session_sync();
	}
	return result;
}

int sock_shutdown(struct sock *sock, int fd, int how)
{
	uint32_t status;

	if (sock_kind(sock) == FILE_LISTENER)
		return stop_listening(sock, fd, how);
	if (how != SHUT_RD && how != SHUT_WR && how != SHUT_RDWR)
		return -EINVAL;
	if (!sock_lock(sock))
		return USE_KERNEL;
	status = sock_status(sock);
	/* This follows the last write: on seeing it, the fast path takes tx.written as final. */
	atomic_fetch_or(&sock->endpoint->requests,
			(how == SHUT_WR ? 0 : REQUEST_SHUT_READ) |
				(how == SHUT_RD ? 0 : REQUEST_SHUT_WRITE));
	sock_unlock(sock);
	if (status & STATUS_ENDED)
		return -ENOTCONN;
	if (!(status & STATUS_CONNECTED)) {
		session_post(sock->id);
		session_sync();
	}
	session_kick(sock->id);
	ready_sets_notify(sock->id);
	return 0;
}
