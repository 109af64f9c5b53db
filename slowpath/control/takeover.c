#include "slowpath/control/takeover.h"

#include <errno.h>

#include "slowpath/control/server.h"
#include "slowpath/net/conntrack.h"
#include "slowpath/net/established.h"
#include "slowpath/net/repair.h"
#include "slowpath/tcp/conn.h"
#include "slowpath/util/sockets.h"

/* In place of a counter, for a refusal that says nothing about accel's setup. */
#define NOT_COUNTED STAT_COUNT

/* A socket that a process has shown, and what has been found out about it. */
struct candidate {
	struct server *server;
	int fd;
	/* Of the process. */
	uid_t user;
	const struct account *account;
	struct cgroups *cgroups;

	struct established socket;
	struct route route;
	int cgroup;	      /* a descriptor in `cgroups` for the socket's, or -1 */
	enum stat_id refusal; /* the counter of the reason why it is not taken over */
};

static int refuse(struct candidate *candidate, enum stat_id counter, int result)
{
	candidate->refusal = counter;
	return result;
}

/* The shim offers a busy connection again and again. Only a new reason for refusing it counts. */
static bool refusal_is_new(const struct candidate *candidate)
{
	uint64_t cookie = candidate->socket.id.cookie;
	uint32_t *slot = &candidate->server->takeovers.counted[cookie % COUNTED_REFUSALS];
	uint32_t fingerprint =
		(uint32_t)(cookie / COUNTED_REFUSALS * (STAT_COUNT + 1) + candidate->refusal + 1);
	bool is_new = candidate->refusal != NOT_COUNTED && (!cookie || *slot != fingerprint);

	if (is_new)
		*slot = fingerprint;
	return is_new;
}

/* Returns false unless the socket is a TCP connection of this namespace. */
static bool find_route(struct candidate *candidate)
{
	struct netdev *netdev = candidate->server->netdev;
	const struct established *socket = &candidate->socket;

	if (!established_identify(netdev->netns, candidate->fd, &candidate->socket))
		return false;
	/* The program may have added the address that it now uses. */
	routes_catch_up(netdev);
	routes_find(netdev, &(struct route_query){ socket->id.tuple, socket->origin, socket->tos },
		    &candidate->route);
	return true;
}

static enum reason objection_as(const struct candidate *candidate, bool outgoing)
{
	const struct server *server = candidate->server;
	const struct established *socket = &candidate->socket;
	const enum approach approach = outgoing ? APPROACH_OUT : APPROACH_IN;

	if (candidate->cgroup < 0 && socket->origin.cgroup != server->takeovers.stock.own_cgroup &&
	    !admission_lists(server->admission, &socket->id.tuple, approach))
		return REASON_unknown_rules;
	return admission_judge(server->admission, candidate->cgroups, &socket->id.tuple, approach);
}

/*
 * The filters that apply include those of the socket's cgroup, which need not be the process's:
 * systemd makes the listener of an activated service elsewhere. If the socket does not tell which
 * end opened the connection, that must be allowed either way.
 */
static enum reason objection_of_filters(struct candidate *candidate)
{
	const struct established *socket = &candidate->socket;
	enum reason objection;

	candidate->cgroup = cgroups_follow_id(candidate->cgroups, socket->origin.cgroup);
	if (!candidate->server->stack->admission)
		return NO_OBJECTION;
	objection = objection_as(candidate, socket->origin.outgoing);
	if (objection == NO_OBJECTION && socket->role_is_guessed)
		objection = objection_as(candidate, !socket->origin.outgoing);
	return objection;
}

/* A connection needs two descriptors: the muted socket, and the one for its way back. */
static enum stat_id limit_reached(const struct candidate *candidate)
{
	struct server *server = candidate->server;

	if (!fd_quota_has_room_for_socket(server->fd_quota, candidate->user, candidate->fd) ||
	    ids_in_use(&server->stack->flows) >= MAX_FLOWS - 1)
		return STAT_kernel_at_limit;
	return account_refusal_of_connection(candidate->account);
}

/* Whether IPV6_UNICAST_HOPS is set. If not, it reads as the limit of the route or the interface. */
static bool has_own_hop_limit(const struct candidate *candidate)
{
	const struct address *peer = &candidate->socket.id.tuple.remote;
	const struct route *route = &candidate->route;
	int limit;

	return !address_is_v4(peer) &&
	       socket_get(candidate->fd, IPPROTO_IPV6, IPV6_UNICAST_HOPS, &limit, sizeof(limit)) &&
	       limit != (route->metrics.hoplimit
				 ?: default_ttl(candidate->server->stack, route->interface, peer));
}

/* Returns 0 if the connection, whose route is known, may be taken over. */
static int judge(struct candidate *candidate)
{
	struct server *server = candidate->server;
	const struct tuple *tuple = &candidate->socket.id.tuple;
	struct netns *netns = server->netdev->netns;
	struct stack *stack = server->stack;
	enum reason objection;
	enum fitness fitness;
	enum stat_id limit;

	if (candidate->route.kind != ROUTE_NETDEV)
		return refuse(candidate, STAT_kernel_no_route, -EAGAIN);
	if (!server->takeovers.works)
		return refuse(candidate, STAT_kernel_cannot_move, CONTROL_USE_KERNEL);
	if (stack->draining)
		return refuse(candidate, STAT_kernel_stopping, -EAGAIN);
	if (!supervisor_is_ready(server->supervisor))
		return refuse(candidate, NOT_COUNTED, -EAGAIN);
	if (strays_rule_out(server, &tuple->remote))
		return refuse(candidate, STAT_kernel_stray, -EAGAIN);
	fitness = established_examine(netns, candidate->fd, &candidate->socket);
	if (fitness != FIT)
		return refuse(candidate, fitness == UNFIT ? STAT_kernel_option : NOT_COUNTED,
			      fitness == UNFIT_YET ? -EAGAIN : CONTROL_USE_KERNEL);
	stack_refresh_sysctls(stack, SYSCTLS_AGE_FOR_OPENING);
	if (!tuning_allows_path(stack, &candidate->route, &tuple->remote))
		return refuse(candidate, STAT_kernel_tuning, -EAGAIN);
	if (has_own_hop_limit(candidate))
		return refuse(candidate, STAT_kernel_option, -EAGAIN);
	objection = objection_of_filters(candidate);
	if (objection != NO_OBJECTION)
		return refuse(candidate, STAT_kernel_stdio + objection, -EAGAIN);
	if (conntrack_translates(netns, tuple))
		return refuse(candidate, STAT_kernel_translated, CONTROL_USE_KERNEL);
	limit = limit_reached(candidate);
	if (limit != STAT_COUNT)
		return refuse(candidate, limit, -EAGAIN);
	/* Usually this happens at the offer, for which no call of the program waits. */
	if (!stock_prepare(&server->takeovers.stock, &candidate->socket.origin, candidate->cgroup))
		return refuse(candidate, STAT_kernel_cannot_move, -EAGAIN);
	return refuse(candidate, NOT_COUNTED, 0);
}

int takeover_offer(struct server *server, struct member *member, int fd)
{
	struct candidate candidate = { server, fd, member->user->id, member->user->account,
				       &member->cgroups };
	int result;

	if (!find_route(&candidate) || candidate.route.kind == ROUTE_LOCAL)
		return 0;
	if (netdev_is_present(server->netdev)) {
		admission_follow(server->admission, &member->cgroups, member->pid,
				 &member->followed_at, false);
		result = judge(&candidate);
	} else {
		result = refuse(&candidate, STAT_kernel_not_local, CONTROL_NO_DEVICE);
	}
	if (!result)
		return server->netdev->ops->kernel_owned &&
				       !account_is_rationed(member->user->account)
			       ? CONTROL_ON_INTERFACE
			       : CONTROL_ON_PORT;
	if (refusal_is_new(&candidate))
		member_add(member, candidate.refusal, 1);
	return result;
}

/*
 * Leaves the muted socket with nothing to do. Its keep-alive would end it, since no probe gets out.
 * The short time-out frees the tuple soon if the program closes the socket after acceld has died.
 */
static void put_to_rest(int fd, uint32_t unread)
{
	socket_set(fd, SOL_SOCKET, SO_KEEPALIVE, false);
	socket_set(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 1);
	if (unread)
		recv(fd, NULL, unread, MSG_TRUNC | MSG_DONTWAIT);
}

/* Mutes the socket, and gives its connection to @conn. Frees @conn on failure. */
static int seize(struct candidate *candidate, struct program *program, struct conn *conn,
		 struct way_back way_back)
{
	struct server *server = candidate->server;
	const struct socket_id *id = &candidate->socket.id;
	struct netns *netns = server->netdev->netns;
	struct kernel_tcp state;
	int result;

	if (mute_record_set(&server->takeovers.record, way_back.muted, id) &&
	    mute(&netns->muter, way_back.muted, &id->tuple, conn))
		result = established_read(netns, way_back.muted, &candidate->socket,
					  &server->stack->sysctls, &state);
	else
		result = refuse(candidate, STAT_kernel_cannot_move, -EAGAIN);
	if (result) {
		takeover_cancel(server->stack, conn);
		return result;
	}
	result = takeover_finish(server->stack, program, conn, &state, way_back);
	if (result < 0)
		return refuse(candidate, STAT_kernel_at_limit, -EAGAIN);
	put_to_rest(way_back.muted, state.unread_length);
	conntrack_relax_entry(netns, &id->tuple);
	return result;
}

static int take_over(struct candidate *candidate, struct program *program,
		     const struct tcp_settings *settings)
{
	struct server *server = candidate->server;
	const struct established *socket = &candidate->socket;
	struct opening opening = { socket->id.tuple, candidate->route, *settings, socket->origin };
	const struct way_back way_back = { candidate->fd,
					   stock_take(&server->takeovers.stock, &socket->origin,
						      candidate->cgroup) };
	struct conn *conn;
	int result;

	if (way_back.socket < 0)
		return refuse(candidate, STAT_kernel_cannot_move, -EAGAIN);
	/* The packets must have the TOS for which the route was looked up. */
	if (address_is_v4(&opening.tuple.remote))
		opening.settings.tos = socket->tos;
	else
		opening.settings.traffic_class = socket->tos;
	/* Making that socket may have taken a while. */
	server->stack->now = max_of(server->stack->now, clock_now());
	conn = takeover_begin(server->stack, program, &opening);
	result = conn ? seize(candidate, program, conn, way_back) : -EAGAIN;
	if (result > 0) {
		fd_quota_charge(server->fd_quota, way_back.muted, FD_QUOTA_SOCKET, program->user,
				0);
		fd_quota_charge(server->fd_quota, way_back.socket, FD_QUOTA_SOCKET, program->user,
				0);
		return result;
	}
	if (conn) {
		unmute(&server->netdev->netns->muter, way_back.muted, &opening.tuple);
		mute_record_set(&server->takeovers.record, way_back.muted, NULL);
	}
	repair_close(server->fd_quota, way_back.socket);
	return result;
}

int takeover_request(struct client *client, const struct tcp_settings *settings, int *fd)
{
	struct program *program = &client->attached->program;
	struct candidate candidate = { client->server, *fd, program->user, program->account,
				       &client->attached->cgroups };
	int result;

	if (*fd < 0)
		result = refuse(&candidate, STAT_kernel_at_limit, -EAGAIN);
	else if (!find_route(&candidate) || candidate.route.kind == ROUTE_LOCAL)
		result = refuse(&candidate, STAT_kernel_unsuitable, CONTROL_USE_KERNEL);
	else
		result = judge(&candidate);
	if (!result)
		result = candidate.socket.is_idle ? take_over(&candidate, program, settings)
						  : -EBUSY;
	if (result > 0)
		*fd = -1;
	else if (refusal_is_new(&candidate))
		program_add(client->server->stack, program, candidate.refusal, 1);
	return result;
}

/*
 * A connection that acceld has opened has no socket in reserve. It gets one in the cgroup where its
 * program last listened or connected.
 */
static int make_socket(struct server *server, const struct snapshot *end)
{
	struct socket_origin origin = end->origin;
	int cgroup = cgroups_find(&attached_program_of(end->program)->cgroups, &origin.cgroup);

	return stock_take(&server->takeovers.stock, &origin, cgroup);
}

bool takeover_rebuild(struct server *server, struct snapshot *end)
{
	const int reserve = end->socket;
	const int preferred = reserve >= 0 ? reserve : make_socket(server, end);
	bool rebuilt;

	end->socket = preferred;
	rebuilt = repair_rebuild(server->netdev, server->fd_quota, end);
	/* A cgroup can forbid binding the port. A socket of acceld's is better than none. */
	if (!rebuilt && preferred >= 0 && end->was_forbidden) {
		end->socket = -1;
		rebuilt = repair_rebuild(server->netdev, server->fd_quota, end);
	}
	if (preferred >= 0 && (rebuilt ? end->socket != preferred : reserve < 0))
		repair_close(server->fd_quota, preferred);
	return rebuilt;
}

void takeover_release_muted(struct server *server, struct conn *conn, bool lives_on)
{
	struct netns *netns = server->netdev->netns;
	const int fd = conn->way_back.muted;

	if (!lives_on) {
		established_disconnect(netns, fd);
		conntrack_remove_entry(netns, &conn->tuple);
	}
	/* The program may connect it again. */
	unmute(&netns->muter, fd, &conn->tuple);
	socket_option(fd, SO_ERROR);
	repair_restore_timers(fd, &conn->owner.settings);
	mute_record_set(&server->takeovers.record, fd, NULL);
	repair_close(server->fd_quota, fd);
}

static void on_stray(void *server, const struct stray_report *report)
{
	strays_handle(server, report);
}

/*
 * The program has disconnected its socket behind the shim's back, or the operator has destroyed it.
 * Either would have reset a kernel connection, and others may now take the tuple. A socket that is
 * still established only has an error queued, under an option that accel lacks.
 */
static void on_death(void *context, void *owner)
{
	struct server *server = context;
	struct sequence_numbers ignored;
	struct conn *conn = owner;

	if (!mute_read_numbers(&server->netdev->netns->muter, conn->way_back.muted, &ignored) ||
	    conn_hand_back(server->stack, conn, REASON_option))
		conn_abort(server->stack, conn, ECONNABORTED);
}

void takeovers_start(struct server *server)
{
	struct takeovers *takeovers = &server->takeovers;
	struct netns *netns = server->netdev->netns;

	mute_record_recover(&takeovers->record, server->path, netns);
	if (!netdev_is_present(server->netdev))
		return;
	loopback_open(&netns->loopback);
	takeovers->stock.own_cgroup = diag_own_cgroup(&netns->diag);
	netns->muter = (struct muter){ server, on_stray, on_death };
	takeovers->works = muter_open(&netns->muter, server->fd_quota->descriptor_limit) &&
			   mute_record_open(&takeovers->record);
}
