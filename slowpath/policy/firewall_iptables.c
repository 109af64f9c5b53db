/*
 * Legacy iptables. Asking for a table by name would create it, and load its module, so only those
 * are read that /proc lists for this namespace.
 */
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* After <netinet/in.h>, whose definitions these would otherwise repeat. */
#include <linux/netfilter_ipv4/ip_tables.h>
#include <linux/netfilter_ipv6/ip6_tables.h>

#include "slowpath/policy/firewall_readers.h"

#define MOST_TRIES 8
#define VERDICT_ACCEPT (-NF_ACCEPT - 1)

/* The requests of the two families have the same numbers, and differ only in their entries. */
_Static_assert(sizeof(struct ipt_getinfo) == sizeof(struct ip6t_getinfo) &&
		       sizeof(struct ipt_get_entries) == sizeof(struct ip6t_get_entries),
	       "one reader serves both");

void iptables_init(struct iptables_reader *reader)
{
	reader->families[0] = (struct iptables_family){ "iptables-legacy",
							"/proc/self/net/ip_tables_names",
							AF_INET,
							IPPROTO_IP,
							sizeof(struct ipt_entry),
							-1,
							-1 };
	reader->families[1] = (struct iptables_family){ "ip6tables-legacy",
							"/proc/self/net/ip6_tables_names",
							AF_INET6,
							IPPROTO_IPV6,
							sizeof(struct ip6t_entry),
							-1,
							-1 };
}

static int ask(const struct iptables_family *family, int what, void *request, size_t size)
{
	socklen_t length = (socklen_t)size;

	return getsockopt(family->socket, family->level, what, request, &length) ? -errno : 0;
}

/* A policy is the last entry of its chain: it has no match, and a standard target. */
static bool accepts(const struct iptables_family *family, const struct ipt_get_entries *table,
		    size_t offset)
{
	struct xt_standard_target target;

	offset += family->entry_size;
	if (offset + sizeof(target) > table->size)
		return false;
	memcpy(&target, (const char *)table + sizeof(*table) + offset, sizeof(target));
	return target.verdict == VERDICT_ACCEPT;
}

/* The next three functions return 1 if something filters, 0 if not, or -errno. */

static int any_policy_drops(const struct iptables_family *family, const struct ipt_getinfo *info)
{
	struct ipt_get_entries *table = calloc(1, sizeof(*table) + info->size);
	int result;

	if (!table)
		return -ENOMEM;
	memcpy(table->name, info->name, sizeof(table->name));
	table->size = info->size;
	result = ask(family, IPT_SO_GET_ENTRIES, table, sizeof(*table) + info->size);
	for (uint32_t hook = 0; !result && hook < NF_INET_NUMHOOKS; hook++)
		result = info->valid_hooks & 1u << hook &&
			 !accepts(family, table, info->underflow[hook]);
	free(table);
	return result;
}

/* The user's own chains are reached only from a rule in one of the built-in ones. */
static int table_filters(const struct iptables_family *family, const char *name)
{
	struct ipt_getinfo info = { 0 };
	int result;

	snprintf(info.name, sizeof(info.name), "%s", name);
	result = ask(family, IPT_SO_GET_INFO, &info, sizeof(info));
	for (uint32_t hook = 0; !result && hook < NF_INET_NUMHOOKS; hook++)
		result = info.valid_hooks & 1u << hook &&
			 info.hook_entry[hook] != info.underflow[hook];
	return result ?: any_policy_drops(family, &info);
}

static int any_table_filters(struct iptables_family *family, char *names, struct evidence *evidence)
{
	char *rest;

	for (char *name = strtok_r(names, "\n", &rest); name; name = strtok_r(NULL, "\n", &rest)) {
		int result = -EAGAIN;

		if (family->socket < 0)
			family->socket = socket(family->domain, SOCK_DGRAM | SOCK_CLOEXEC, 0);
		if (family->socket < 0)
			return -errno;
		/* -EAGAIN means that the table was replaced between the two requests. */
		for (int tries = 0; tries < MOST_TRIES && result == -EAGAIN; tries++)
			result = table_filters(family, name);
		if (result > 0)
			snprintf(evidence->text, sizeof(evidence->text), "%s, table %.32s",
				 family->tool, name);
		if (result)
			return result;
	}
	return 0;
}

/*
 * Reads the names of the family's tables. The file in /proc is missing while the family's module is
 * not loaded, and an open one fails to read once the module has gone.
 */
static int list_tables(struct iptables_family *family, char *names, size_t size)
{
	ssize_t length = family->list < 0 ? -1 : pread(family->list, names, size - 1, 0);

	if (length < 0) {
		if (family->list >= 0)
			close(family->list);
		family->list = -1;
		names[0] = '\0';
		/* Unlike open(), access() works when acceld is out of descriptors. */
		if (access(family->list_path, F_OK) && errno == ENOENT)
			return access("/proc/self/net", F_OK) ? -errno : 0;
		family->list = open(family->list_path, O_RDONLY | O_CLOEXEC);
		if (family->list < 0 || (length = pread(family->list, names, size - 1, 0)) < 0)
			return -errno;
	}
	names[length] = '\0';
	return 0;
}

enum filters iptables_read(struct iptables_reader *reader, struct evidence *evidence)
{
	for (size_t i = 0; i < ARRAY_SIZE(reader->families); i++) {
		struct iptables_family *family = &reader->families[i];
		char names[1024];
		int result = list_tables(family, names, sizeof(names))
				     ?: any_table_filters(family, names, evidence);

		if (result > 0)
			return FILTERS_PRESENT;
		if (result < 0) {
			snprintf(evidence->text, sizeof(evidence->text), "the rules of %s",
				 family->tool);
			evidence->error = -result;
			return FILTERS_UNKNOWN;
		}
	}
	return FILTERS_NONE;
}
