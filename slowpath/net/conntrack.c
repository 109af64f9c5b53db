#include "slowpath/net/conntrack.h"

#include <errno.h>
#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nf_conntrack_tcp.h>
#include <linux/netfilter/nfnetlink_conntrack.h>
#include <unistd.h>

#include "common/base/log.h"

/*
 * The time-out of a new entry. acceld cannot tell whether the rules track this connection. If they
 * do, its first packet gives the entry the usual life of days. If not, no packet would ever end the
 * entry, and with a long time-out the table would fill.
 */
#define UNCONFIRMED_SECONDS 10

static struct nlmsghdr *begin(struct nfnetlink *netfilter, uint8_t type, uint16_t flags,
			      const struct tuple *tuple)
{
	return nfnetlink_begin(netfilter, NFNL_SUBSYS_CTNETLINK, type, NLM_F_ACK | flags,
			       address_is_v4(&tuple->local) ? AF_INET : AF_INET6);
}

/* Adds the attribute for packets from the local end of @tuple to its remote end. */
static void put_tuple(struct nlmsghdr *request, uint16_t type, const struct tuple *tuple)
{
	struct nlattr *whole = mnl_attr_nest_start(request, type);
	struct nlattr *part = mnl_attr_nest_start(request, CTA_TUPLE_IP);

	if (address_is_v4(&tuple->local)) {
		mnl_attr_put_u32(request, CTA_IP_V4_SRC, tuple->local.words[3]);
		mnl_attr_put_u32(request, CTA_IP_V4_DST, tuple->remote.words[3]);
	} else {
		mnl_attr_put(request, CTA_IP_V6_SRC, sizeof(tuple->local), &tuple->local);
		mnl_attr_put(request, CTA_IP_V6_DST, sizeof(tuple->remote), &tuple->remote);
	}
	mnl_attr_nest_end(request, part);
	part = mnl_attr_nest_start(request, CTA_TUPLE_PROTO);
	mnl_attr_put_u8(request, CTA_PROTO_NUM, IPPROTO_TCP);
	mnl_attr_put_u16(request, CTA_PROTO_SRC_PORT, tuple->local_port);
	mnl_attr_put_u16(request, CTA_PROTO_DST_PORT, tuple->remote_port);
	mnl_attr_nest_end(request, part);
	mnl_attr_nest_end(request, whole);
}

/*
 * Conntrack cannot be told the windows, so the entry is liberal, as when conntrack picks up a
 * connection midway. It also forgets what it has concluded from the sequence numbers so far.
 */
static void put_tcp_state(struct nlmsghdr *request)
{
	const uint8_t lenient = IP_CT_TCP_FLAG_BE_LIBERAL | IP_CT_TCP_FLAG_SACK_PERM;
	const uint8_t stale = IP_CT_TCP_FLAG_MAXACK_SET | IP_CT_TCP_FLAG_DATA_UNACKNOWLEDGED;
	const struct nf_ct_tcp_flags flags = { .flags = lenient, .mask = lenient | stale };
	struct nlattr *protocol = mnl_attr_nest_start(request, CTA_PROTOINFO);
	struct nlattr *tcp = mnl_attr_nest_start(request, CTA_PROTOINFO_TCP);

	mnl_attr_put_u8(request, CTA_PROTOINFO_TCP_STATE, TCP_CONNTRACK_ESTABLISHED);
	mnl_attr_put(request, CTA_PROTOINFO_TCP_FLAGS_ORIGINAL, sizeof(flags), &flags);
	mnl_attr_put(request, CTA_PROTOINFO_TCP_FLAGS_REPLY, sizeof(flags), &flags);
	mnl_attr_nest_end(request, tcp);
	mnl_attr_nest_end(request, protocol);
}

static int create_with(struct nfnetlink *netfilter, const struct tuple *original, uint32_t status)
{
	const struct tuple reply = tuple_reversed(original);
	struct nlmsghdr *request =
		begin(netfilter, IPCTNL_MSG_CT_NEW, NLM_F_CREATE | NLM_F_EXCL, original);

	put_tuple(request, CTA_TUPLE_ORIG, original);
	put_tuple(request, CTA_TUPLE_REPLY, &reply);
	mnl_attr_put_u32(request, CTA_STATUS, htonl(status | IPS_SEEN_REPLY | IPS_ASSURED));
	mnl_attr_put_u32(request, CTA_TIMEOUT, htonl(UNCONFIRMED_SECONDS));
	put_tcp_state(request);
	return nfnetlink_ask(netfilter, request, NULL, NULL);
}

/* A request may not change IPS_CONFIRMED, and kernels differ in whether a new entry has it. */
static int create(struct nfnetlink *netfilter, const struct tuple *original)
{
	int result = create_with(netfilter, original, IPS_CONFIRMED);

	return result == -EBUSY ? create_with(netfilter, original, 0) : result;
}

static void remove_entry(struct nfnetlink *netfilter, const struct tuple *tuple)
{
	struct nlmsghdr *request = begin(netfilter, IPCTNL_MSG_CT_DELETE, 0, tuple);

	put_tuple(request, CTA_TUPLE_ORIG, tuple);
	nfnetlink_ask(netfilter, request, NULL, NULL);
}

static int relax(struct nfnetlink *netfilter, const struct tuple *tuple)
{
	struct nlmsghdr *request = begin(netfilter, IPCTNL_MSG_CT_NEW, 0, tuple);

	put_tuple(request, CTA_TUPLE_ORIG, tuple);
	put_tcp_state(request);
	return nfnetlink_ask(netfilter, request, NULL, NULL);
}

/*
 * Only rules turn tracking on, so without them there is no entry and none is needed. Nor is there
 * one if conntrack is not loaded, and a request would load it.
 */
static bool may_be_tracking(struct netns *netns)
{
	return firewall_now(&netns->firewall) != FILTERS_NONE &&
	       !access("/proc/sys/net/netfilter/nf_conntrack_count", F_OK);
}

static void read_status(const struct nlmsghdr *answer, void *status)
{
	const struct nlattr *attributes[ATTRIBUTES_MAX];

	netlink_attributes(answer, sizeof(struct nfgenmsg), attributes);
	if (attributes[CTA_STATUS])
		*(uint32_t *)status = ntohl(mnl_attr_get_u32(attributes[CTA_STATUS]));
}

/* In the functions below the kernel finds an entry by the tuple of either direction. */

bool conntrack_translates(struct netns *netns, const struct tuple *tuple)
{
	struct nlmsghdr *request;
	uint32_t status = 0;

	if (!may_be_tracking(netns))
		return false;
	request = begin(&netns->netfilter, IPCTNL_MSG_CT_GET, 0, tuple);
	put_tuple(request, CTA_TUPLE_ORIG, tuple);
	nfnetlink_ask(&netns->netfilter, request, read_status, &status);
	return status & (IPS_NAT_MASK | IPS_SEQ_ADJUST);
}

void conntrack_relax_entry(struct netns *netns, const struct tuple *tuple)
{
	if (may_be_tracking(netns))
		relax(&netns->netfilter, tuple);
}

void conntrack_remove_entry(struct netns *netns, const struct tuple *tuple)
{
	if (may_be_tracking(netns))
		remove_entry(&netns->netfilter, tuple);
}

static void explain_failure(struct netns *netns, int error)
{
	if (error != netns->conntrack_error)
		log_line("cannot tell connection tracking of a connection that is handed back: %s; "
			 "%s, or a stateful firewall may stall it",
			 strerror(error),
			 error == ENOMEM  ? "raise net.netfilter.nf_conntrack_max"
			 : error == EPERM ? "give acceld CAP_NET_ADMIN"
					  : "load the module nf_conntrack_netlink");
	netns->conntrack_error = error;
}

void conntrack_add_entry(struct netns *netns, struct stack *stack, const struct snapshot *end)
{
	const struct tuple reverse = tuple_reversed(&end->tuple);
	const struct tuple *original = end->origin.outgoing ? &end->tuple : &reverse;
	int result;

	/* A connection that was taken over keeps its entry, with the mark, if it has one. */
	if (!may_be_tracking(netns) || (end->muted && !relax(&netns->netfilter, &end->tuple)))
		return;
	result = create(&netns->netfilter, original);
	/* An earlier kernel connection had this tuple. Its entry does not fit, so replace it. */
	if (result == -EEXIST) {
		remove_entry(&netns->netfilter, &end->tuple);
		remove_entry(&netns->netfilter, &reverse);
		result = create(&netns->netfilter, original);
	}
	stat_add(stack->stats, tracking_entries, !result);
	stat_add(stack->stats, tracking_failures, result != 0);
	if (result)
		explain_failure(netns, -result);
}
