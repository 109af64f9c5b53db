/*
 * A packet meets a rule only by way of a base chain. So nftables filters if one of those, in a
 * table that is not dormant, has a rule or a policy other than accept.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "slowpath/policy/firewall_readers.h"
#include "slowpath/util/nfnetlink.h"

/* After <netinet/in.h>, whose definitions these would otherwise repeat. */
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>

#define MOST_TRIES 8

struct base_chain {
	uint8_t family;
	bool drops;
	char table[NFT_TABLE_MAXNAMELEN], name[NFT_CHAIN_MAXNAMELEN];
};

struct base_chains {
	struct base_chain *list;
	size_t count;
	bool incomplete;
};

int nftables_subscribe(void)
{
	const struct sockaddr_nl address = { .nl_family = AF_NETLINK,
					     .nl_groups = 1u << (NFNLGRP_NFTABLES - 1) };
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_NETFILTER);
	int error;

	if (fd < 0)
		return -errno;
	/* Only the fact of a change matters, so the smallest receive buffer will do. */
	setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){ 0 }, sizeof(int));
	if (!bind(fd, (const struct sockaddr *)&address, sizeof(address)))
		return fd;
	error = errno;
	close(fd);
	return -error;
}

static struct nlmsghdr *begin(struct nfnetlink *netfilter, uint8_t type, uint16_t flags,
			      uint8_t family)
{
	return nfnetlink_begin(netfilter, NFNL_SUBSYS_NFTABLES, type, flags, family);
}

struct wanted_number {
	uint16_t type;
	uint32_t value;
};

static void take_number(const struct nlmsghdr *answer, void *context)
{
	const struct nlattr *attributes[ATTRIBUTES_MAX];
	struct wanted_number *wanted = context;

	netlink_attributes(answer, sizeof(struct nfgenmsg), attributes);
	if (attributes[wanted->type])
		wanted->value = ntohl(mnl_attr_get_u32(attributes[wanted->type]));
}

static int ask_number(struct nfnetlink *netfilter, const struct nlmsghdr *request, uint16_t type,
		      uint32_t *value)
{
	struct wanted_number wanted = { type, 0 };
	int result = nfnetlink_ask(netfilter, request, take_number, &wanted);

	*value = wanted.value;
	return result;
}

static int ask_generation(struct nfnetlink *netfilter, uint32_t *generation)
{
	return ask_number(netfilter, begin(netfilter, NFT_MSG_GETGEN, NLM_F_ACK, NFPROTO_UNSPEC),
			  NFTA_GEN_ID, generation);
}

static void take_chain(const struct nlmsghdr *answer, void *context)
{
	const struct nfgenmsg *header = mnl_nlmsg_get_payload(answer);
	const struct nlattr *attributes[ATTRIBUTES_MAX], *policy;
	struct base_chains *chains = context;
	struct base_chain *chain;

	netlink_attributes(answer, sizeof(*header), attributes);
	if (!attributes[NFTA_CHAIN_HOOK])
		return;
	if (!attributes[NFTA_CHAIN_TABLE] || !attributes[NFTA_CHAIN_NAME] ||
	    !(chain = reallocarray(chains->list, chains->count + 1, sizeof(*chain)))) {
		chains->incomplete = true;
		return;
	}
	chains->list = chain;
	chain += chains->count++;
	policy = attributes[NFTA_CHAIN_POLICY];
	chain->family = header->nfgen_family;
	chain->drops = policy && ntohl(mnl_attr_get_u32(policy)) != NF_ACCEPT;
	snprintf(chain->table, sizeof(chain->table), "%s",
		 mnl_attr_get_str(attributes[NFTA_CHAIN_TABLE]));
	snprintf(chain->name, sizeof(chain->name), "%s",
		 mnl_attr_get_str(attributes[NFTA_CHAIN_NAME]));
}

static void take_rule(const struct nlmsghdr *answer UNUSED, void *found)
{
	*(bool *)found = true;
}

/*
 * Returns 1 if the chain filters, 0 if not, or -errno. It lists the rules, since a chain's own
 * count of them includes changes that are not yet committed.
 */
static int chain_filters(struct nfnetlink *netfilter, const struct base_chain *chain)
{
	struct nlmsghdr *request = begin(netfilter, NFT_MSG_GETTABLE, NLM_F_ACK, chain->family);
	bool has_rule = false;
	uint32_t flags;
	int result;

	mnl_attr_put_strz(request, NFTA_TABLE_NAME, chain->table);
	result = ask_number(netfilter, request, NFTA_TABLE_FLAGS, &flags);
	if (result || flags & NFT_TABLE_F_DORMANT)
		return result;
	if (chain->drops)
		return 1;
	request = begin(netfilter, NFT_MSG_GETRULE, NLM_F_DUMP, chain->family);
	mnl_attr_put_strz(request, NFTA_RULE_TABLE, chain->table);
	mnl_attr_put_strz(request, NFTA_RULE_CHAIN, chain->name);
	return nfnetlink_ask(netfilter, request, take_rule, &has_rule) ?: has_rule;
}

static int any_chain_filters(struct nfnetlink *netfilter, struct evidence *evidence)
{
	struct base_chains chains = { 0 };
	int result = nfnetlink_ask(netfilter,
				   begin(netfilter, NFT_MSG_GETCHAIN, NLM_F_DUMP, NFPROTO_UNSPEC),
				   take_chain, &chains);

	if (!result && chains.incomplete)
		result = -ENOMEM;
	for (size_t i = 0; !result && i < chains.count; i++) {
		result = chain_filters(netfilter, &chains.list[i]);
		if (result > 0)
			snprintf(evidence->text, sizeof(evidence->text),
				 "nftables, table %.64s, chain %.64s", chains.list[i].table,
				 chains.list[i].name);
	}
	free(chains.list);
	return result;
}

/*
 * Returns -EAGAIN if the rule set changed meanwhile: parts of two generations, each with rules,
 * could add up to one with none.
 */
static int read_one_generation(struct nfnetlink *netfilter, struct evidence *evidence)
{
	uint32_t before, after;
	int result = ask_generation(netfilter, &before), found;

	/* This kernel has no nftables. */
	if (result == -EINVAL)
		return 0;
	if (result)
		return result;
	found = any_chain_filters(netfilter, evidence);
	if (found > 0)
		return found;
	return ask_generation(netfilter, &after) ?: before != after ? -EAGAIN : found;
}

enum filters nftables_read(struct nfnetlink *netfilter, struct evidence *evidence)
{
	int result = -EAGAIN;

	for (int tries = 0; tries < MOST_TRIES && result == -EAGAIN; tries++)
		result = read_one_generation(netfilter, evidence);
	if (result >= 0)
		return result ? FILTERS_PRESENT : FILTERS_NONE;
	*evidence = (struct evidence){ "the rules of nftables", -result };
	return FILTERS_UNKNOWN;
}
