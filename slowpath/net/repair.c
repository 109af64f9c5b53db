#include "slowpath/net/repair.h"

#include <errno.h>
#include <linux/ipv6.h>
#include <linux/seg6.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/base/log.h"
#include "slowpath/net/conntrack.h"
#include "slowpath/net/established.h"
#include "slowpath/net/socket_options.h"
#include "slowpath/util/linger.h"
#include "slowpath/util/sockets.h"

/* The longest wait for an injected reset to take effect. A packet filter may have dropped it. */
#define INJECTION_TIMEOUT_MS 250

/*
 * Extra send buffer for what a sender was queueing when the flow was frozen. The shim writes that
 * to the kernel socket afterwards.
 */
#define SEND_SLACK (256 * KIB)

/*
 * Bounds the writes for one queue. Each piece costs a system call, and the program chooses their
 * sizes.
 */
#define MOST_PIECES (4 * STREAM_MAX / SMALL_CHUNK)

/*
 * The kernel cuts what is written into buffers of half the peer's largest window, or one segment.
 * The overhead of small ones would fill the send buffer, so this window is claimed while queueing.
 */
#define WINDOW_WHILE_QUEUEING (128 * KIB)

static bool set_int(int fd, int level, int name, uint32_t value)
{
	return socket_set(fd, level, name, (int)value);
}

static bool set_tcp(int fd, int name, uint32_t value)
{
	return set_int(fd, IPPROTO_TCP, name, value);
}

static uint32_t get_int(int fd, int level, int name)
{
	socklen_t size = sizeof(uint32_t);
	uint32_t value = 0;

	getsockopt(fd, level, name, &value, &size);
	return value;
}

static void set_linger(int fd, bool reset)
{
	const struct linger linger = { .l_onoff = reset };

	setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger));
}

static bool write_span(const struct snapshot *end, struct span span)
{
	for (uint32_t pieces = 0; span.start != span.end; pieces++) {
		uint32_t length = span.end - span.start;
		const uint8_t *bytes =
			pieces >= MOST_PIECES ? NULL
			: end->store ? stream_seek(end->store, &span.cursor, span.start, &length)
				     : end->received + span.start;
		/* The kernel may take only a part, as it does for the receive queue. */
		ssize_t written =
			bytes ? send(end->socket, bytes, length, MSG_DONTWAIT | MSG_NOSIGNAL) : -1;

		if (!bytes)
			errno = EFAULT;
		if (written <= 0)
			return false;
		span.start += (uint32_t)written;
	}
	return true;
}

static bool has_name(int fd, typeof(getsockname) *ask, const struct address *address, uint16_t port)
{
	union socket_name name = { .v6 = { 0 } };
	socklen_t size = sizeof(name);
	struct address actual;
	uint16_t actual_port;

	if (ask(fd, &name.any, &size))
		return false;
	name_split(&name, &actual, &actual_port);
	return actual_port == port && address_equal(&actual, address);
}

static bool set_name(int fd, typeof(bind) *give, const struct address *address, uint16_t port)
{
	union socket_name name;
	socklen_t size = name_join(&name, (int)get_int(fd, SOL_SOCKET, SO_DOMAIN), address, port);

	return !give(fd, &name.any, size);
}

/*
 * An earlier kernel connection may have left the tuple in TIME_WAIT. The kernel reuses such a tuple
 * only if that connection had timestamps, but the peer has long since opened this one on it.
 */
static bool connect_to_peer(struct netdev *netdev, const struct snapshot *end)
{
	const struct tuple *tuple = &end->tuple;
	int fd = end->socket;

	if (set_name(fd, connect, &tuple->remote, tuple->remote_port))
		return true;
	return errno == EADDRNOTAVAIL &&
	       diag_end_time_wait(&netdev->netns->diag,
				  end->origin.device ?: netdev_ifindex(netdev, 0), tuple) &&
	       set_name(fd, connect, &tuple->remote, tuple->remote_port);
}

/*
 * Makes connect() find a route by the loopback device, or ends that. IPv4 takes any peer to be on
 * the link to which a socket is bound. IPv6 looks up the first hop of a routing header instead.
 */
static bool route_by_loopback(const struct snapshot *end, bool on)
{
	const struct in6_addr segments[2] = { IN6ADDR_LOOPBACK_INIT, IN6ADDR_LOOPBACK_INIT };
	union {
		struct ipv6_sr_hdr header;
		uint8_t bytes[sizeof(struct ipv6_sr_hdr) + sizeof(segments)];
	} route = { { .hdrlen = sizeof(segments) / 8,
		      .type = IPV6_SRCRT_TYPE_4,
		      .segments_left = 1,
		      .first_segment = 1 } };
	bool v4 = address_is_v4(&end->tuple.remote);
	int device = !on ? end->origin.device : v4 ? LOOPBACK_INDEX : 0;

	memcpy(route.bytes + sizeof(route.header), segments, sizeof(segments));
	return socket_set(end->socket, SOL_SOCKET, SO_BINDTOIFINDEX, device) &&
	       (v4 || !setsockopt(end->socket, IPPROTO_IPV6, IPV6_RTHDR, on ? &route : NULL,
				  on ? sizeof(route) : 0));
}

/*
 * connect() needs a route even in repair mode. There is none while the link is down, or if a rule
 * forbids the peer, and a kernel connection would outlast either.
 */
static bool connect_without_route(struct netdev *netdev, const struct snapshot *end)
{
	bool connected = route_by_loopback(end, true) && connect_to_peer(netdev, end);

	return route_by_loopback(end, false) && connected;
}

/* Connects the socket. A muted one first has to give up the tuple. */
static bool connect_in_place(struct netdev *netdev, const struct snapshot *end)
{
	struct muter *muter = &netdev->netns->muter;
	bool connected;

	if (end->muted) {
		muter_cover(muter, &end->tuple);
		established_disconnect(netdev->netns, end->muted);
	}
	connected = connect_to_peer(netdev, end) || connect_without_route(netdev, end);
	if (end->muted)
		muter_cover(muter, NULL);
	return connected;
}

/* Binds and connects the socket. A cgroup's programs can change both names, so they are checked. */
static bool take_tuple(struct netdev *netdev, const struct snapshot *end)
{
	const struct tuple *tuple = &end->tuple;
	int fd = end->socket;
	bool connected;

	/* The local address may have gone, as IPv6 addresses do when their link goes down. */
	set_int(fd, IPPROTO_IP, IP_TRANSPARENT, true);
	/* After an attempt that failed, the socket is bound already. */
	connected = (set_name(fd, bind, &tuple->local, tuple->local_port) || errno == EINVAL) &&
		    connect_in_place(netdev, end);
	set_int(fd, IPPROTO_IP, IP_TRANSPARENT, false);
	if (!connected)
		return false;
	errno = EPERM;
	return has_name(fd, getsockname, &tuple->local, tuple->local_port) &&
	       has_name(fd, getpeername, &tuple->remote, tuple->remote_port);
}

static bool restore_options(const struct snapshot *end)
{
	/* The scales are set even if they are zero: connect() has chosen others. */
	struct tcp_repair_opt options[4] = {
		{ KIND_MSS, end->mss },
		{ KIND_SCALE, end->snd_scale | (uint32_t)end->rcv_scale << 16 },
	};
	bool stamped = end->options & OPTION_TIMESTAMP;
	socklen_t count = 2;

	if (stamped)
		options[count++].opt_code = KIND_TIMESTAMP;
	if (end->options & OPTION_SACK)
		options[count++].opt_code = KIND_SACK_PERMITTED;

	/*
	 * Round the timestamp clock up, so that it does not step back, and keep it even: newer
	 * kernels read an odd value as asking for microseconds.
	 */
	return !setsockopt(end->socket, IPPROTO_TCP, TCP_REPAIR_OPTIONS, options,
			   count * sizeof(options[0])) &&
	       (!stamped || set_tcp(end->socket, TCP_TIMESTAMP, (end->timestamp + 4) & ~1u));
}

static bool set_window(const struct snapshot *end, uint32_t snd_wnd, uint32_t max_window)
{
	const struct tcp_repair_window window = { .snd_wl1 = end->snd_wl1,
						  .snd_wnd = snd_wnd,
						  .max_window = max_window,
						  .rcv_wnd = end->rcv_wnd,
						  .rcv_wup = end->unread.end };

	return !setsockopt(end->socket, IPPROTO_TCP, TCP_REPAIR_WINDOW, &window, sizeof(window));
}

/* Leaves the send window closed, for queue_unsent(). */
static bool restore_queues(const struct snapshot *end)
{
	int fd = end->socket;

	/* What is written in repair mode counts as sent, the FIN too. */
	return set_tcp(fd, TCP_REPAIR_QUEUE, TCP_RECV_QUEUE) && write_span(end, end->unread) &&
	       set_window(end, 0, WINDOW_WHILE_QUEUEING) &&
	       set_tcp(fd, TCP_REPAIR_QUEUE, TCP_SEND_QUEUE) &&
	       write_span(end, end->unacknowledged) && (!end->fin_sent || !shutdown(fd, SHUT_WR));
}

static bool has_unsent(const struct snapshot *end)
{
	return end->unsent.start != end->unsent.end;
}

/*
 * Unsent bytes can be written only outside repair mode. The closed window keeps them in the socket,
 * so the hand-back can still be abandoned if the kernel has no memory for them.
 */
static bool queue_unsent(const struct snapshot *end)
{
	bool written;

	if (!has_unsent(end))
		return true;
	written = set_tcp(end->socket, TCP_REPAIR, TCP_REPAIR_OFF_NO_WP) &&
		  write_span(end, end->unsent);
	return set_tcp(end->socket, TCP_REPAIR, TCP_REPAIR_ON) && written;
}

/*
 * Only its owner can note a socket's history, unless acceld has CAP_FOWNER. Routing rules go by the
 * owner too. Without CAP_CHOWN it stays acceld.
 */
static void set_owner_and_history(struct history_key *key, const struct snapshot *end)
{
	uint32_t history = HISTORY_REBUILT | (end->origin.outgoing ? HISTORY_OUTGOING : 0) |
			   (end->ecn ? HISTORY_ECN : 0);

	if (!history_note(key, end->socket, history) && !fchown(end->socket, geteuid(), (gid_t)-1))
		history_note(key, end->socket, history);
	if (fchown(end->socket, end->origin.owner, (gid_t)-1))
		errno = 0;
}

/* Gives the socket what its route depends on. */
static bool personalize(struct netns *netns, const struct snapshot *end)
{
	int fd = end->socket;

	set_owner_and_history(&netns->history_key, end);
	if (end->origin.family == AF_INET6)
		set_int(fd, IPPROTO_IPV6, IPV6_V6ONLY, false);
	if (end->origin.device)
		set_int(fd, SOL_SOCKET, SO_BINDTOIFINDEX, (uint32_t)end->origin.device);
	if (end->origin.mark)
		set_int(fd, SOL_SOCKET, SO_MARK, end->origin.mark);
	/* A stray must not reach the socket while it is half built. */
	return !end->muted || mute_set_filter(&netns->muter, fd, true);
}

/*
 * Sizes a buffer for @bytes and @slack more, and to no less than @least. The kernel doubles what it
 * is given. In a user namespace the @forced option fails, and the @ordinary one is capped.
 */
static bool make_room(int fd, int forced, int ordinary, uint32_t bytes, uint32_t slack,
		      uint32_t least)
{
	uint32_t wanted = max_of(bytes + slack, least / 2);

	if (set_int(fd, SOL_SOCKET, forced, wanted))
		return true;
	set_int(fd, SOL_SOCKET, ordinary, wanted);
	if (get_int(fd, SOL_SOCKET, ordinary) / 4 * 3 >= bytes)
		return true;
	errno = EMSGSIZE;
	return false;
}

/* Leaves the socket in repair mode, where it sends nothing. */
static bool restore(struct netdev *netdev, struct snapshot *end)
{
	uint32_t queued = end->unsent.end - end->unacknowledged.start;
	uint32_t unread = end->unread.end - end->unread.start;
	int fd = end->socket;

	if (!set_tcp(fd, TCP_REPAIR, TCP_REPAIR_ON))
		return false;
	/* Let the whole send queue be written. The shim restores the program's value. */
	set_tcp(fd, TCP_NOTSENT_LOWAT, INT32_MAX);
	if (!make_room(fd, SO_SNDBUFFORCE, SO_SNDBUF, queued, SEND_SLACK, end->send_buffer) ||
	    !make_room(fd, SO_RCVBUFFORCE, SO_RCVBUF, unread, max_of(end->rcv_wnd, 64 * KIB),
		       end->receive_buffer))
		return false;
	/* The segment size is fixed at connect(). Later the option only sets a ceiling. */
	set_tcp(fd, TCP_MAXSEG, end->mss);
	if (!set_tcp(fd, TCP_REPAIR_QUEUE, TCP_SEND_QUEUE) ||
	    !set_tcp(fd, TCP_QUEUE_SEQ, end->unacknowledged.start) ||
	    !set_tcp(fd, TCP_REPAIR_QUEUE, TCP_RECV_QUEUE) ||
	    !set_tcp(fd, TCP_QUEUE_SEQ, end->unread.start) || !take_tuple(netdev, end))
		return false;
	/* connect() would replace the congestion control, and TCP_NODELAY would push a queue. */
	if (end->muted && !end->is_over)
		socket_options_copy(end->muted, fd);
	return restore_options(end) && restore_queues(end);
}

static void abandon(struct fd_quota *quota, const struct snapshot *end, bool made)
{
	if (end->socket < 0)
		return;
	socket_disconnect(end->socket);
	get_int(end->socket, SOL_SOCKET, SO_ERROR);
	set_tcp(end->socket, TCP_REPAIR, TCP_REPAIR_OFF_NO_WP);
	if (made)
		repair_close(quota, end->socket);
}

/*
 * The kernel never shrinks a send buffer, so thousands of slow readers could spend the host's
 * tcp_mem on the room that the repair needed. The buffer starts small again, and grows with the
 * congestion window. Under half of what is queued, the kernel would refuse to split buffers to
 * retransmit them.
 */
static void shrink_send_buffer(const struct snapshot *end)
{
	uint32_t size = max_of(end->send_buffer, (end->unsent.end - end->unacknowledged.start) / 2);

	/* The kernel doubles what it is given. */
	if (!set_int(end->socket, SOL_SOCKET, SO_SNDBUFFORCE, size / 2))
		set_int(end->socket, SOL_SOCKET, SO_SNDBUF, size / 2);
}

/* Takes the socket out of repair mode. The shim then sets the program's options on it again. */
static void leave_repair(const struct snapshot *end)
{
	int fd = end->socket;

	set_tcp(fd, TCP_REPAIR, end->quiet ? TCP_REPAIR_OFF_NO_WP : TCP_REPAIR_OFF);
	set_tcp(fd, TCP_MAXSEG, 0);
	if (!end->writer_active)
		shrink_send_buffer(end);
	set_int(fd, SOL_SOCKET, SO_BUF_LOCK, 0);
	/* Leaving repair mode clears SO_REUSEADDR, which a server needs to bind its port again. */
	if (end->muted ? get_int(end->muted, SOL_SOCKET, SO_REUSEADDR) : !end->origin.outgoing)
		set_int(fd, SOL_SOCKET, SO_REUSEADDR, true);
	if (end->reset_on_close)
		set_linger(fd, true);
}

static void resume_sending(const struct snapshot *end)
{
	/* Clearing this option sends what is queued, even if it was not set. */
	if (has_unsent(end))
		set_tcp(end->socket, TCP_CORK, false);
	if (end->fin_queued && !end->fin_sent)
		shutdown(end->socket, SHUT_WR);
}

/* Short of memory, a write to the receive queue gives ENOBUFS or ENOMEM, and any other EAGAIN. */
static bool means_no_memory(int error)
{
	return error == ENOBUFS || error == ENOMEM || error == EAGAIN;
}

static const char *advice_for(int error)
{
	if (means_no_memory(error))
		return "; the kernel is short of memory for TCP, see net.ipv4.tcp_mem";
	if (error == EMSGSIZE)
		return "; raise net.core.rmem_max and net.core.wmem_max";
	return error == EPERM ? "; acceld needs CAP_NET_ADMIN" : "";
}

static void explain_failure(struct netns *netns, int error)
{
	if (error != netns->repair_error)
		log_line("cannot hand a connection back to the kernel: %s%s", strerror(error),
			 advice_for(error));
	netns->repair_error = error;
}

/*
 * Does all that can fail, and sends nothing. The kernel keeps its segments within half of the
 * largest window, and the next takeover would keep that size for good. The MSS that a takeover has
 * found is within that bound already.
 */
static bool prepare(struct netdev *netdev, struct snapshot *end)
{
	return end->socket >= 0 && personalize(netdev->netns, end) && restore(netdev, end) &&
	       queue_unsent(end) &&
	       set_window(end, end->snd_wnd, max_of(end->snd_wnd, end->muted ? 2u * end->mss : 0));
}

void repair_restore_timers(int socket, const struct tcp_settings *settings)
{
	set_int(socket, SOL_SOCKET, SO_KEEPALIVE, settings->keepalive);
	set_tcp(socket, TCP_USER_TIMEOUT, settings->user_timeout_ms);
}

bool repair_rebuild(struct netdev *netdev, struct fd_quota *quota, struct snapshot *end)
{
	struct stack *stack = netdev->stack;
	const bool made = end->socket < 0;

	if (made)
		end->socket = socket(end->origin.family, SOCK_STREAM | SOCK_CLOEXEC, 0);
	fd_quota_charge(quota, end->socket, FD_QUOTA_SOCKET, end->origin.owner, 0);
	/* The fast path stamped segments until the freeze, perhaps long after stack->now. */
	end->timestamp += (uint32_t)((max_of(clock_now(), stack->now) - stack->now) / MILLISECOND);
	if (!prepare(netdev, end)) {
		end->lacked_memory = means_no_memory(errno);
		end->was_forbidden = errno == EPERM;
		explain_failure(netdev->netns, errno);
		abandon(quota, end, made);
		return false;
	}
	conntrack_add_entry(netdev->netns, stack, end);
	if (end->is_over) {
		/* The time-out frees the tuple if the peer's FIN cannot be replayed. */
		mute_set_policy(end->socket, &end->tuple, true);
		set_tcp(end->socket, TCP_USER_TIMEOUT, 1);
	} else if (end->muted) {
		repair_restore_timers(end->socket, &end->settings);
	}
	leave_repair(end);
	if (end->muted)
		mute_set_filter(&netdev->netns->muter, end->socket, false);
	resume_sending(end);
	return true;
}

void repair_clear_error(int socket)
{
	/* The kernel may handle an injected segment later: on another CPU, or in ksoftirqd. */
	poll(&(struct pollfd){ socket, 0 }, 1, INJECTION_TIMEOUT_MS);
	get_int(socket, SOL_SOCKET, SO_ERROR);
}

void repair_reset_on_close(int socket)
{
	set_linger(socket, true);
}

void repair_close(struct fd_quota *quota, int socket)
{
	fd_quota_release(quota, socket);
	close_without_lingering(socket);
}
