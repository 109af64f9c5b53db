/*
 * The program's side of an arena, in place of the shim. No call here runs the daemons or lets time
 * pass, so a test decides what they find when they next look.
 *
 * Every stream carries a pattern that depends on its sender's port, and every read checks it.
 */
#ifndef RIG_APP_H
#define RIG_APP_H

#include "tests/unit/rig/host.h"

/* The slot of a program's first process, and the ready set that watches all of its sockets. */
#define APP_SLOT 1
#define APP_READY_SET 0

/* The way back of a connection that app_take_over() makes. */
#define MUTED_SOCKET 70
#define RESERVE_SOCKET 71

struct app {
	struct program program;
	uint32_t withheld_chunks[2];
	struct host *host;
	struct list socks;
	struct tcp_settings settings;	/* for the next socket that listens or connects */
	struct id_alloc send_chunks[2]; /* small, large */
	uint32_t wakes, times_idle;
	uint32_t rings; /* how often it has rung the fast path's doorbell */
	bool rang_slow_path;
};

/*
 * A socket of an app. The struct stays valid until the host is destroyed, but after a close its
 * endpoint may be reused.
 */
struct sock {
	struct list link;
	struct app *app;
	struct endpoint *endpoint;
	uint32_t id;
	uint64_t bytes_written, bytes_read;
	uint32_t rx_cursor, rx_epoch;
	uint32_t tx_head, tx_tail;
};

/* app.c */

struct app *app_create(struct host *host);
/* The program's last process ends without closing anything. */
void app_die(struct app *app);
void app_free(struct app *app);
uint32_t app_receive_chunks(const struct app *app);
/* Makes the receive chunk pools look as if only @small and @large chunks were free. */
void app_leave_chunks(struct app *app, uint32_t small, uint32_t large);
/* Marks @sock as held by the process in @slot too, as after a fork. */
void app_add_holder(struct sock *sock, uint32_t slot);
/* The process in @slot ends, while others of the program live on. */
void app_lose_process(struct app *app, uint32_t slot);

/* Ports are in host byte order. */
struct sock *app_listen(struct app *app, uint16_t port, uint32_t backlog);
struct sock *app_listen_on(struct app *app, const struct listen_key *key, uint32_t backlog);
/* Listens with the same kernel socket as @listener, which is another program's. */
struct sock *app_listen_beside(struct app *app, struct sock *listener);
/* Returns an endpoint or a negative errno, as the slow path does. */
int app_try_connect(struct app *app, uint16_t from, const struct address *address, uint16_t port);
struct sock *app_connect(struct app *app, uint16_t from, const struct address *address,
			 uint16_t port);
/*
 * Connects to a listener of the app's own host through MIRROR_STATION. Unlike the other calls, it
 * runs the daemons, so the handshake is over when it returns.
 */
struct sock *app_connect_by_mirror(struct app *app, uint16_t from, uint16_t port);
/* Returns NULL if the slow path refuses. It finds the route itself. */
struct sock *app_take_over(struct app *app, struct opening opening, const struct kernel_tcp *state);
/* Returns NULL when the queue is empty. */
struct sock *sock_accept(struct sock *listener);
/* The same for the queue that acceld keeps for a listener with siblings. */
struct sock *sock_accept_pending(struct sock *listener);

/* Sets bits of enum endpoint_request, and tells both daemons. */
void sock_request(struct sock *sock, uint32_t requests);
void sock_close(struct sock *sock);
/* sock_kick() posts the endpoint to the fast path's mailbox, and sock_post() to the slow path's. */
void sock_kick(struct sock *sock);
void sock_post(struct sock *sock);
/* Whether the daemons have reported an event for the socket since the last call. */
bool sock_take_event(struct sock *sock);
struct tcp_info sock_info(struct sock *sock);

static inline bool sock_has(const struct sock *sock, uint32_t status)
{
	return (sock->endpoint->status & status) == status;
}

/* sock.c */

#define PATTERN_BYTES LARGE_CHUNK

/*
 * Returns PATTERN_BYTES bytes, from @offset on, of the stream that is sent from @port. The port is
 * in network byte order.
 */
const uint8_t *pattern_at(uint16_t port, uint64_t offset);
void sock_write(struct sock *sock, uint32_t length);
/* Reads up to @limit bytes, and returns how many. */
uint32_t sock_read(struct sock *sock, uint32_t limit);

static inline uint32_t sock_unread(const struct sock *sock)
{
	return sock->endpoint->rx.written - sock->endpoint->rx_consumed;
}

static inline uint32_t sock_unacked(const struct sock *sock)
{
	return sock->endpoint->tx.written - sock->endpoint->tx_consumed;
}

#endif
