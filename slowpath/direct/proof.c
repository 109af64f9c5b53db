#include "slowpath/direct/proof.h"

#include <sys/stat.h>

#include "slowpath/util/sockets.h"

static bool read_tuple(int fd, struct tuple *tuple)
{
	union socket_name local = { .v6 = { 0 } }, remote = { .v6 = { 0 } };

	if (getsockname(fd, &local.any, &(socklen_t){ sizeof(local) }) ||
	    getpeername(fd, &remote.any, &(socklen_t){ sizeof(remote) }))
		return false;
	name_split(&local, &tuple->local, &tuple->local_port);
	name_split(&remote, &tuple->remote, &tuple->remote_port);
	return true;
}

static bool is_connected_to_itself(const struct tuple *tuple)
{
	return tuple->local_port == tuple->remote_port &&
	       address_equal(&tuple->local, &tuple->remote);
}

enum proof prove_end(struct netdev *netdev, int fd, struct proven_end *proven)
{
	struct tcp_info info;
	struct route route;
	struct stat status;

	/* A socket with a scoped IPv6 address is bound to that scope's device. */
	if (!socket_read_tcp_info(fd, &info) || !netns_has_socket(netdev->netns, fd) ||
	    socket_option(fd, SO_BINDTOIFINDEX))
		return PROOF_UNSUITABLE;
	if (info.tcpi_state == KERNEL_STATE_SYN_SENT || info.tcpi_state == KERNEL_STATE_SYN_RECV)
		return PROOF_TOO_EARLY;
	if (!read_tuple(fd, &proven->tuple) || is_connected_to_itself(&proven->tuple) ||
	    !socket_get(fd, SOL_SOCKET, SO_COOKIE, &proven->cookie, sizeof(proven->cookie)) ||
	    fstat(fd, &status))
		return PROOF_UNSUITABLE;
	/* The program may have added the address that it now uses. */
	routes_catch_up(netdev);
	routes_find(netdev, &(struct route_query){ proven->tuple, { .owner = status.st_uid } },
		    &route);
	if (route.kind != ROUTE_LOCAL)
		return PROOF_NOT_LOCAL;
	proven->owner = status.st_uid;
	proven->role = history_role(
		history_read(&netdev->netns->history_key, proven->cookie, &status), fd, info);
	/*
	 * The program could have connected the socket anew between the calls above, to piece
	 * together a tuple that is somebody else's.
	 */
	return proof_still_holds(netdev, proven) ? PROOF_HOLDS : PROOF_UNSUITABLE;
}

bool proof_still_holds(struct netdev *netdev, const struct proven_end *proven)
{
	return diag_is_established(&netdev->netns->diag, &proven->tuple, proven->cookie);
}
