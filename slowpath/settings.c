#include "slowpath/settings.h"

#include <ctype.h>
#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "common/abi/control.h"
#include "common/base/cpus.h"
#include "slowpath/util/units.h"

#define DEFAULT_GROUP "accel"
/* In seconds. */
#define LONGEST_TIME_WAIT 3600
#define LIST_SEPARATORS ", \t"

/*
 * Copies a string that must fit and not be empty. It clears the rest, since a reload compares all
 * the bytes.
 */
static bool copy(char *to, size_t size, const char *value)
{
	memset(to, 0, size);
	return value[0] && (size_t)snprintf(to, size, "%s", value) < size;
}

/* A comma would end the name inside DPDK's device arguments, and the kernel expands a percent. */
static const char *copy_interface_name(char *to, const char *value)
{
	if (copy(to, IFNAMSIZ, value) && !strpbrk(value, ",=%/: \t\n"))
		return NULL;
	return "give an interface name of at most 15 characters";
}

static const char *add_interface(struct options *options, const char *name)
{
	for (uint32_t i = 0; i < options->interface_count; i++) {
		if (!strcmp(options->interfaces[i], name))
			return NULL;
	}
	if (options->interface_count == MAX_INTERFACES)
		return "give at most 16 interfaces";
	return copy_interface_name(options->interfaces[options->interface_count++], name);
}

static const char *add_interfaces(struct options *options, const char *value)
{
	char names[strlen(value) + 1], *rest, *name;
	const char *remedy;

	memcpy(names, value, sizeof(names));
	name = strtok_r(names, LIST_SEPARATORS, &rest);
	if (!name)
		return "give the names of one or more interfaces";
	do
		remedy = add_interface(options, name);
	while (!remedy && (name = strtok_r(NULL, LIST_SEPARATORS, &rest)));
	return remedy;
}

static void clear_interfaces(struct options *options)
{
	options->interface_count = 0;
	memset(options->interfaces, 0, sizeof(options->interfaces));
}

static const char *set_steering(struct options *options, const char *value)
{
	options->steers_by_xdp = !strcasecmp(value, "xdp");
	return options->steers_by_xdp || !strcasecmp(value, "tc") ? NULL : "choose tc or xdp";
}

static const char *set_tap(struct options *options, const char *value)
{
	return copy_interface_name(options->tap, value);
}

static const char *set_port(struct options *options, const char *value)
{
	if (!strncmp(value, "net_af_xdp", strlen("net_af_xdp")))
		return "use --interface with --steering xdp for AF_XDP";
	if (copy(options->port, sizeof(options->port), value))
		return NULL;
	return "give a PCI address or a DPDK virtual device, in fewer than 400 characters";
}

/*
 * Tests @cpus by moving there: only the kernel knows what our cpuset allows, which may be more than
 * our affinity.
 */
static const char *check_cpus(const cpu_set_t *cpus)
{
	cpu_set_t own;

	if (sched_getaffinity(0, sizeof(own), &own))
		return NULL;
	if (sched_setaffinity(0, sizeof(*cpus), cpus))
		return "none of these CPUs is available, so choose from those that 'lscpu' lists";
	sched_setaffinity(0, sizeof(own), &own);
	return NULL;
}

static const char *set_cpus(struct options *options, const char *value)
{
	options->has_cpus = true;
	if (cpus_parse(&options->cpus, value))
		return check_cpus(&options->cpus);
	return "give a list of CPUs such as 2 or 0,4-7";
}

static const char *set_cc(struct options *options, const char *value)
{
	for (uint32_t id = CONGESTION_DEFAULT + 1; id < CONGESTION_END; id++) {
		if (!strcasecmp(value, congestion_name(id))) {
			options->cc = cc_with_id(id);
			return NULL;
		}
	}
	return "choose cubic, dctcp or timely";
}

static const char *set_socket(struct options *options, const char *value)
{
	if (copy(options->socket, sizeof(options->socket), value))
		return NULL;
	return "give a path of 1 to 107 characters";
}

static const char *set_group(struct options *options, const char *value)
{
	const struct group *group = getgrnam(value);

	options->group = group ? group->gr_gid : (gid_t)-1;
	return group ? NULL : "name a group that exists, or create it with groupadd";
}

static bool read_number(const char *value, double least, double most, double *number)
{
	char *end;

	*number = strtod(value, &end);
	return end != value && !*end && *number >= least && *number <= most;
}

static bool read_seconds(const char *value, double least, double most, double *seconds)
{
	return units_time(value, seconds) && *seconds >= least && *seconds <= most;
}

static const char *set_time_wait(struct options *options, const char *value)
{
	double seconds;

	if (!read_seconds(value, 0, LONGEST_TIME_WAIT, &seconds))
		return "give a number of seconds from 0 to 3600";
	options->time_wait = (uint64_t)(seconds * SECOND);
	return NULL;
}

static const char *set_max_cores(struct options *options, const char *value)
{
	double cores;

	if (!read_number(value, 1, MAX_CORES, &cores) || cores != (uint32_t)cores)
		return "give a whole number from 1 to 8";
	options->scaling.most = (uint32_t)cores;
	return NULL;
}

static const char *read_idle_cores(const char *value, double *cores)
{
	return read_number(value, 0, MAX_CORES, cores) ? NULL
						       : "give a number of cores from 0 to 8";
}

static const char *set_add_below(struct options *options, const char *value)
{
	return read_idle_cores(value, &options->scaling.add_below);
}

static const char *set_remove_above(struct options *options, const char *value)
{
	return read_idle_cores(value, &options->scaling.remove_above);
}

static const char *set_scale_interval(struct options *options, const char *value)
{
	double seconds;

	if (!read_seconds(value, 0.001, 60, &seconds))
		return "give a number of seconds from 0.001 to 60";
	options->scaling.interval = (uint64_t)(seconds * SECOND);
	return NULL;
}

/* As for chown, a name comes before a number, and a number needs no account. */
static bool find_user(const char *word, uid_t *uid)
{
	const struct passwd *account = getpwnam(word);
	char *end;
	unsigned long long number = strtoull(word, &end, 10);

	*uid = account ? account->pw_uid : (uid_t)number;
	return account || (isdigit((unsigned char)word[0]) && !*end && number < (uid_t)-1);
}

static const char *read_user(const char *text, size_t length, uid_t *uid)
{
	static char remedy[LOGIN_NAME_MAX + 64];
	char word[LOGIN_NAME_MAX];

	snprintf(word, sizeof(word), "%.*s", (int)length, text);
	if (length < sizeof(word) && find_user(word, uid))
		return NULL;
	snprintf(remedy, sizeof(remedy),
		 "there is no user '%s', so give a name that exists or a user id", word);
	return remedy;
}

static const char *set_userfaultfd_users(struct options *options, const char *value)
{
	uint32_t *count = &options->policy.userfaultfd_user_count;

	*count = 0;
	while (*(value += strspn(value, LIST_SEPARATORS))) {
		size_t length = strcspn(value, LIST_SEPARATORS);
		const char *remedy;

		if (*count == USERFAULTFD_USERS_MAX)
			return "list at most 64 users";
		remedy = read_user(value, length, &options->policy.userfaultfd_users[*count]);
		if (remedy)
			return remedy;
		++*count;
		value += length;
	}
	return NULL;
}

/* How a kind of limit is written. */
static const struct limit_form {
	bool (*read)(const char *text, uint64_t *value);
	uint64_t least, most;
	const char *remedy;
} limit_forms[LIMIT_KINDS] = {
	[LIMIT_CONNECTIONS] = { units_count, 0, UINT32_MAX,
				"give a number in digits alone, such as 10000, or none" },
	[LIMIT_MEMORY] = { units_size, MIB, NO_LIMIT,
			   "give a size of at least 1M, such as 64M or 1.5 GiB, or none" },
	[LIMIT_BANDWIDTH] = { units_rate, 8000, MOST_RATE,
			      "give a rate from 64 kbit/s to 8 Tbit/s that says bits or bytes, "
			      "such "
			      "as 100 Mbit/s or 10 MiB/s, or none" },
};

/* @text is "VALUE" or "USER: VALUE". */
static const char *set_limit(struct options *options, const char *text, enum limit_kind kind)
{
	const struct limit_form *form = &limit_forms[kind];
	const char *colon = strchr(text, ':'), *amount = colon ? colon + 1 : text, *remedy;
	size_t length = colon ? (size_t)(colon - text) : 0;
	uint64_t value = NO_LIMIT;
	uid_t user;

	while (length && isblank((unsigned char)text[length - 1]))
		length--;
	if (colon && (remedy = read_user(text, length, &user)))
		return remedy;
	amount += strspn(amount, " \t");
	if (strcasecmp(amount, "none") != 0 && strcasecmp(amount, "unlimited") != 0 &&
	    (!form->read(amount, &value) || value < form->least || value > form->most))
		return form->remedy;
	if (!limits_set(&options->policy.limits, colon ? &user : NULL, kind, value))
		return "set limits for at most 256 users by name";
	return NULL;
}

static const char *set_user_connections(struct options *options, const char *value)
{
	return set_limit(options, value, LIMIT_CONNECTIONS);
}

static const char *set_user_memory(struct options *options, const char *value)
{
	return set_limit(options, value, LIMIT_MEMORY);
}

static const char *set_user_bandwidth(struct options *options, const char *value)
{
	return set_limit(options, value, LIMIT_BANDWIDTH);
}

static const char *add_allow_in(struct options *options, const char *value)
{
	return allow_add(&options->policy.allow_in, "from", value);
}

static const char *add_allow_out(struct options *options, const char *value)
{
	return allow_add(&options->policy.allow_out, "to", value);
}

static void clear_allow_in(struct options *options)
{
	options->policy.allow_in.count = 0;
}

static void clear_allow_out(struct options *options)
{
	options->policy.allow_out.count = 0;
}

/* For a setting that only a restart can change, and that lies in the members @first to @last. */
#define FIXED(first, last)                             \
	.fixed_from = offsetof(struct options, first), \
	.fixed_to = offsetof(struct options, last) + sizeof(((struct options *)0)->last)

const struct setting settings[] = {
	{ "interface", "IF", add_interfaces, "share a kernel interface; may be repeated",
	  FIXED(interface_count, interfaces), .clear = clear_interfaces },
	{ "steering", "KIND", set_steering,
	  "with --interface: how frames reach accel, tc or xdp (tc)",
	  FIXED(steers_by_xdp, steers_by_xdp) },
	{ "port", "DEVARGS", set_port, "own a DPDK port: a PCI address or a virtual device",
	  FIXED(port, port) },
	{ "tap", "NAME", set_tap, "with --port: the kernel's interface to it (" DEFAULT_TAP ")",
	  FIXED(tap, tap) },
	{ "cpus", "LIST", set_cpus, "the CPUs that the fast path may use (those of acceld)",
	  FIXED(has_cpus, cpus) },
	{ "max-cores", "COUNT", set_max_cores, "the most of them that it uses at once (8)",
	  FIXED(scaling.most, scaling.most) },
	{ "add-core-below", "IDLE", set_add_below, "add a core when fewer cores are idle (0.2)" },
	{ "remove-core-above", "IDLE", set_remove_above, "remove one when more are idle (1.25)" },
	{ "scale-interval", "SECONDS", set_scale_interval, "over how long that is measured (0.1)",
	  FIXED(scaling.interval, scaling.interval) },
	{ "cc", "NAME", set_cc,
	  "congestion control: cubic, dctcp or timely (the route's, or cubic)" },
	{ "socket", "PATH", set_socket,
	  "control socket ($ACCEL_SOCKET, " DEFAULT_CONTROL_SOCKET ")", FIXED(socket, socket) },
	{ "group", "NAME", set_group, "the group whose programs may attach (" DEFAULT_GROUP ")",
	  FIXED(group, group) },
	{ "time-wait", "SECONDS", set_time_wait, "TIME_WAIT where acceld made the handshake (60)" },
	{ "userfaultfd-users", "LIST", set_userfaultfd_users,
	  "users whose programs may elide copies (none)" },
	{ "user-connections", "[USER:]COUNT", set_user_connections,
	  "limit each user's connections, or one user's (none)", .per_user = true },
	{ "user-memory", "[USER:]SIZE", set_user_memory, "likewise, memory, such as 64M (none)",
	  .per_user = true },
	{ "user-bandwidth", "[USER:]RATE", set_user_bandwidth,
	  "likewise, bandwidth, such as 100Mbit/s (none)", .per_user = true },
	{ "allow-in", "LIST", add_allow_in,
	  "PORTS from NETWORKS that may bypass the firewall (none)", .clear = clear_allow_in },
	{ "allow-out", "LIST", add_allow_out, "likewise, PORTS to NETWORKS (none)",
	  .clear = clear_allow_out },
	{ "config", "FILE", NULL, "the settings above as name = value (" DEFAULT_CONFIG ")" },
};

_Static_assert(ARRAY_SIZE(settings) == SETTING_COUNT, "a new setting must be counted");

/* Letter case and what separates the words do not matter. */
static bool is_named(const struct setting *setting, const char *name, size_t length)
{
	const char *own = setting->name;

	for (size_t i = 0; i < length; i++) {
		if (strchr("-_ \t", name[i]))
			continue;
		own += *own == '-';
		if (tolower((unsigned char)name[i]) != *own++)
			return false;
	}
	return !*own;
}

const struct setting *find_setting(const char *name, size_t length)
{
	for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
		if (is_named(&settings[i], name, length))
			return &settings[i];
	}
	return NULL;
}

void settings_set_defaults(struct options *options)
{
	options->scaling = (struct scaling_policy){ MAX_CORES, 0.2, 1.25, 100 * MILLISECOND };
	options->time_wait = 60 * SECOND;
	set_socket(options, DEFAULT_CONTROL_SOCKET);
	set_group(options, DEFAULT_GROUP);
}
