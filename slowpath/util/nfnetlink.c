#include "slowpath/util/nfnetlink.h"

#include <errno.h>

struct nlmsghdr *nfnetlink_begin(struct nfnetlink *netfilter, uint8_t subsystem, uint8_t type,
				 uint16_t flags, uint8_t family)
{
	struct nlmsghdr *request = mnl_nlmsg_put_header(netfilter->buffer);
	struct nfgenmsg *header = mnl_nlmsg_put_extra_header(request, sizeof(*header));

	request->nlmsg_type = (uint16_t)(subsystem << 8 | type);
	request->nlmsg_flags = NLM_F_REQUEST | flags;
	request->nlmsg_seq = ++netfilter->sequence;
	header->nfgen_family = family;
	return request;
}

/* Closes the socket after an error, since a dump that is left half read would block the next. */
static int give_up(struct nfnetlink *netfilter)
{
	int error = errno;

	mnl_socket_close(netfilter->socket);
	netfilter->socket = NULL;
	return -error;
}

int nfnetlink_ask(struct nfnetlink *netfilter, const struct nlmsghdr *request, nfnetlink_fn *take,
		  void *context)
{
	uint32_t sequence = request->nlmsg_seq;
	int left;

	if (!netfilter->socket)
		netfilter->socket =
			mnl_socket_open2(NETLINK_NETFILTER, SOCK_CLOEXEC | SOCK_NONBLOCK);
	if (!netfilter->socket ||
	    mnl_socket_sendto(netfilter->socket, request, request->nlmsg_len) < 0)
		return -errno;
	/* The kernel answers inside the send, and continues a dump inside each receive. */
	while ((left = (int)mnl_socket_recvfrom(netfilter->socket, netfilter->buffer,
						sizeof(netfilter->buffer))) >= 0) {
		for (const struct nlmsghdr *answer = (void *)netfilter->buffer;
		     mnl_nlmsg_ok(answer, left); answer = mnl_nlmsg_next(answer, &left)) {
			if (answer->nlmsg_seq != sequence)
				continue;
			/* The payload of either message begins with the result. */
			if (answer->nlmsg_type == NLMSG_ERROR || answer->nlmsg_type == NLMSG_DONE)
				return min_of(*(const int *)mnl_nlmsg_get_payload(answer), 0);
			if (take)
				take(answer, context);
		}
	}
	return give_up(netfilter);
}
