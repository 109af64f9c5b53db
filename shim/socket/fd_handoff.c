#include "shim/socket/fd_handoff.h"

#include <sys/ioctl.h>

#include "shim/runtime/memory.h"
#include "shim/socket/readiness.h"
#include "shim/socket/wait/ready_set.h"

/* A queue of clients, shared with the listener's other holders. Each drain may add one. */
struct parked_clients {
	struct own_fd queue;
	struct parked_clients *next;
};

static struct slab slab = { .size = sizeof(struct parked_clients) };
static uint32_t queue_count;

/*
 * Reads one handoff, and returns false if there is none. *@fd is -1 if the message has no
 * descriptor, or no number was free for it.
 */
static bool read_handoff(int from, struct handoff *handoff, int *fd, int flags)
{
	struct fd_list received;
	ssize_t length;

	/* A request that acceld never read shows as a reset, once, ahead of the handoffs. */
	do
		length = message_receive(from, handoff, sizeof(*handoff), &received, flags);
	while (length == -ECONNRESET);
	*fd = length > 0 && received.count ? received.fds[0] : -1;
	return length > 0;
}

static void keep_clients(struct sock *listener, int fd)
{
	struct parked_clients **link = &listener->parked, *parked = slab_take(&slab);

	if (!parked) {
		sys(SYS_close, fd);
		return;
	}
	if (!own_adopt(&parked->queue, fd)) {
		slab_return(&slab, parked);
		return;
	}
	fd_handoff_drop_clients(listener, true);
	while (*link)
		link = &(*link)->next;
	parked->next = NULL;
	*link = parked;
	queue_count++;
}

void fd_handoff_collect(int control, bool wait)
{
	struct handoff handoff;
	int socket;

	assert_holds(RANK_PROCESS);
	while (read_handoff(control, &handoff, &socket, wait ? 0 : MSG_DONTWAIT)) {
		uint32_t kind = handoff.op == CONTROL_CLIENTS ? FILE_LISTENER : FILE_CONNECTION;
		struct sock *sock = sock_of_endpoint(handoff.id);

		if (socket < 0)
			continue;
		/* The late reply to a request may come with a descriptor too. */
		if (sock && (sock_kind(sock) != kind ||
			     (handoff.op != CONTROL_CLIENTS && handoff.op != CONTROL_HANDOFF)))
			sock = NULL;
		if (sock && kind == FILE_LISTENER) {
			keep_clients(sock, socket);
			continue;
		}
		if (sock) {
			sock_replace(sock, socket);
			sock->replaced = true;
		}
		sys(SYS_close, socket);
	}
}

bool fd_handoff_peek(int control, struct sock *sock)
{
	struct handoff handoff;
	bool found = false;
	int socket;

	assert_holds(RANK_PROCESS);
	sys(SYS_setsockopt, control, SOL_SOCKET, SO_PEEK_OFF, &(int){ 0 }, sizeof(int));
	while (!found && read_handoff(control, &handoff, &socket, MSG_PEEK | MSG_DONTWAIT)) {
		found = socket >= 0 && handoff.op == CONTROL_HANDOFF && handoff.id == sock->id;
		if (found)
			sock_replace(sock, socket);
		if (socket >= 0)
			sys(SYS_close, socket);
	}
	sys(SYS_setsockopt, control, SOL_SOCKET, SO_PEEK_OFF, &(int){ -1 }, sizeof(int));
	return found;
}

int fd_handoff_take_client(struct sock *listener, struct handoff *client)
{
	assert_holds(RANK_PROCESS);
	for (struct parked_clients *at = listener->parked; at; at = at->next) {
		int queue = own_fd(&at->queue), socket;

		/* Peek first, so that the client stays queued if we have no free descriptor. */
		if (!read_handoff(queue, client, &socket, MSG_PEEK | MSG_DONTWAIT))
			continue;
		if (socket < 0)
			return -EMFILE;
		message_receive(queue, client, sizeof(*client), NULL, MSG_DONTWAIT);
		return socket;
	}
	return -EAGAIN;
}

static uint32_t clients_in(struct parked_clients *parked)
{
	int bytes = 0;

	sys(SYS_ioctl, own_fd(&parked->queue), FIONREAD, &bytes);
	return (uint32_t)bytes / sizeof(struct handoff);
}

void fd_handoff_drop_clients(struct sock *listener, bool only_empty)
{
	struct parked_clients **link = &listener->parked, *parked;

	assert_holds(RANK_PROCESS);
	while ((parked = *link)) {
		if (only_empty && clients_in(parked)) {
			link = &parked->next;
			continue;
		}
		*link = parked->next;
		own_close(&parked->queue);
		slab_return(&slab, parked);
		queue_count--;
	}
}

static void recount(struct sock *listener)
{
	uint32_t waiting = 0, counted;

	shared_lock(&sock_state(listener)->lock, RANK_SOCKET);
	for (struct parked_clients *at = listener->parked; at; at = at->next)
		waiting += clients_in(at);
	counted = listener_parked(listener->endpoint);
	if (waiting > counted)
		atomic_fetch_add(&listener_queue(listener->endpoint)->parked, waiting - counted);
	shared_unlock(&sock_state(listener)->lock);
	if (waiting > counted)
		ready_sets_notify(listener->id);
}

void fd_handoff_recount_clients(void)
{
	assert_holds(RANK_PROCESS);
	if (!queue_count)
		return;
	for_each_fd(fd, file, FILE_LISTENER) {
		fd_handoff_drop_clients(as_sock(file), true);
		if (as_sock(file)->parked)
			recount(as_sock(file));
	}
}
