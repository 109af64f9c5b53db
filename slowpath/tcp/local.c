/* Connections inside this host: both ends are made at once, with no handshake. */
#include <errno.h>

#include "slowpath/tcp/conn.h"

static void agree(struct conn *conn, struct conn *other)
{
	conn->rcv_nxt = other->snd_nxt;
	conn->ts_recent = other->ts_offset;
	conn->peer_mss = other->own_mss;
	conn->snd_scale = RECEIVE_SCALE;
	conn->snd_wnd = receive_buffer_of(other);
}

/* Lets the shim see that bytes are on their way, as they would have arrived on Linux. */
static void introduce(struct conn *conn, struct conn *other)
{
	conn->peer = other;
	if (conn->owner.program == other->owner.program)
		store_relaxed(&owner_endpoint(&conn->owner)->peer, other->owner.endpoint);
}

static struct conn *make_server_end(struct stack *stack, struct conn *client,
				    struct listener *listener)
{
	const struct route route = { .kind = ROUTE_LOCAL, .mtu = NETDEV_MTU };
	struct tuple tuple = tuple_reversed(&client->tuple);
	struct conn *server;

	if (conn_find(stack, &tuple))
		return NULL;
	server = conn_create(stack, &tuple, &route, &listener->owner.settings, CONN_SYN_RECEIVED);
	if (!server)
		return NULL;
	account_add_conn(server, listener->owner.program);
	agree(client, server);
	agree(server, client);
	if (owner_attach(&server->owner, listener->owner.program, &tuple) &&
	    flow_create(stack, server) && flow_create(stack, client))
		return server;
	server->closed = true;
	conn_end(stack, server, 0);
	return NULL;
}

bool local_connect(struct stack *stack, struct conn *conn)
{
	struct tuple tuple = tuple_reversed(&conn->tuple);
	struct listener *listener = listener_find(stack, &tuple, true);
	struct conn *server;

	/* It has gone while its queue was full. The kernel knows whether another program has it. */
	if (!listener) {
		conn_hand_back(stack, conn, -1, REASON_peer);
		return true;
	}
	if (listener_is_full(stack, listener)) {
		stat_add(stack->stats, dropped_backlog, 1);
		return false;
	}
	if (!account_admits_accept(stack, listener->owner.program)) {
		conn_hand_back(stack, conn, -1, REASON_resources);
		return true;
	}
	server = make_server_end(stack, conn, listener);
	if (!server)
		return false;
	introduce(conn, server);
	introduce(server, conn);
	if (listener->owner.settings.defer_accept_s)
		listener_defer(listener, server);
	flow_activate(stack, conn);
	flow_activate(stack, server);
	owner_report(stack, &server->owner, STATUS_CONNECTED | STATUS_LOCAL, 0);
	if (!server->listener)
		listener_enqueue(stack, listener, server);
	owner_report(stack, &conn->owner, STATUS_CONNECTED | STATUS_LOCAL, 0);
	return true;
}

void local_part(struct stack *stack, struct conn *conn)
{
	struct conn *other = conn->peer;

	flow_lock(other->flow, LOCK_SLOW);
	other->flow->peer = 0;
	flow_unlock(other->flow);
	flow_kick(stack, other->flow);
	store_relaxed(&owner_endpoint(&other->owner)->peer, 0);
	store_relaxed(&owner_endpoint(&conn->owner)->peer, 0);
	other->peer = conn->peer = NULL;
}
