#include "slowpath/options.h"

#include <ctype.h>
#include <getopt.h>
#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "common/abi/control.h"
#include "common/base/cpus.h"
#include "common/base/log.h"
#include "slowpath/config.h"
#include "slowpath/util/units.h"

#define DEFAULT_CONFIG "/etc/accel/accel.conf"
#define DEFAULT_TAP "accel0"
#define DEFAULT_GROUP "accel"
/* In seconds. */
#define LONGEST_TIME_WAIT 3600
#define LIST_SEPARATORS ", \t"

/* A setter returns NULL, or what the value should have been. */
typedef const char *setter_fn(struct options *options, const char *value);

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

static const char *set_interface(struct options *options, const char *value)
{
	return copy_interface_name(options->interface, value);
}

static const char *set_tap(struct options *options, const char *value)
{
	return copy_interface_name(options->tap, value);
}

static const char *set_port(struct options *options, const char *value)
{
	if (!strncmp(value, "net_af_xdp", strlen("net_af_xdp")))
		return "use --interface for AF_XDP";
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

static const struct setting {
	const char *name, *argument;
	setter_fn *set; /* NULL for what only the command line can say */
	const char *help;
	/* The bytes of struct options that only a restart can change. A reload takes all others. */
	size_t fixed_from, fixed_to;
	/* For a list, to which each line or flag adds: flags replace what the file has listed. */
	void (*clear)(struct options *options);
	bool per_user; /* each line or flag is for one user, or for all */
} settings[] = {
	{ "interface", "IF", set_interface, "share a kernel interface through AF_XDP",
	  FIXED(interface, interface) },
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
	{ "time-wait", "SECONDS", set_time_wait, "how long TIME_WAIT lasts (60)" },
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

static const struct setting *find_setting(const char *name, size_t length)
{
	for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
		if (is_named(&settings[i], name, length))
			return &settings[i];
	}
	return NULL;
}

static size_t index_of(const char *name)
{
	return (size_t)(find_setting(name, strlen(name)) - settings);
}

static void print_help(void)
{
	puts("Usage: acceld [OPTION]...\n"
	     "Serves the TCP connections of programs run with LD_PRELOAD=libaccel.so.\n"
	     "With neither --interface nor --port, only connections inside this host.\n"
	     "On SIGHUP it reads its file again. Settings marked * change only with a restart.\n");
	for (size_t i = 0; i < ARRAY_SIZE(settings); i++)
		printf("%c --%s %-*s%s\n", settings[i].fixed_to ? '*' : ' ', settings[i].name,
		       30 - (int)strlen(settings[i].name), settings[i].argument, settings[i].help);
	printf("  %-33s%s\n", "--check", "check the settings and exit, starting nothing");
	puts("  --help, --version");
}

/* One pass over the file and the command line. */
struct reading {
	struct options *options;
	const char *path;
	bool check;
	const char *flags[ARRAY_SIZE(settings)]; /* the last value of each */
	int lines[ARRAY_SIZE(settings)];	 /* where the file last has it, unless a flag won */
};

/*
 * Whether a limit that names no user stands in a section such as [user alice]. It would seem to
 * apply to that user, but would apply to all.
 */
static bool is_in_user_section(const struct config_line *line)
{
	const char *section = line->section + strspn(line->section, " \t");

	return !strncasecmp(section, "user", 4) && section[4] && strchr(" \t:.", section[4]) &&
	       !strchr(line->value, ':');
}

static const char *set_from_file(void *context, const struct config_line *line)
{
	const struct setting *setting = find_setting(line->name, strlen(line->name));
	struct reading *reading = context;

	if (!setting || !setting->set)
		return "see acceld --help for the settings";
	if (setting->per_user && is_in_user_section(line))
		return "a section selects no user, so drop it and write name = USER: value";
	reading->lines[setting - settings] = line->number;
	return setting->set(reading->options, line->value);
}

/* What next_flag() returns. The values lie above getopt_long()'s own, which are characters. */
enum flag {
	FLAG_END = 256,
	FLAG_BAD, /* the fault has been logged */
	FLAG_HELP,
	FLAG_VERSION,
	FLAG_CHECK,
	FLAG_SETTING, /* plus the index in settings[] */
};

static const struct option *long_options(void)
{
	static struct option table[ARRAY_SIZE(settings) + 4] = {
		[ARRAY_SIZE(settings)] = { "help", no_argument, NULL, FLAG_HELP },
		{ "version", no_argument, NULL, FLAG_VERSION },
		{ "check", no_argument, NULL, FLAG_CHECK },
	};

	for (size_t i = 0; i < ARRAY_SIZE(settings); i++)
		table[i] = (struct option){ settings[i].name, required_argument, NULL,
					    FLAG_SETTING + (int)i };
	return table;
}

/* getopt_long() accepts abbreviations. acceld does not, since a new flag would break them. */
static bool is_spelt_out(const char *word, const char *name)
{
	return strcspn(word, "=") == strlen("--") + strlen(name);
}

/* Reads one flag, and leaves its value in optarg. Set optind to 0 to start at the first. */
static int next_flag(int argc, char **argv)
{
	const struct option *table = long_options();
	int position = max_of(optind, 1), index = 0, flag;
	const char *word;

	if (position >= argc)
		return FLAG_END;
	word = argv[position];
	flag = getopt_long(argc, argv, "+:h", table, &index);
	if (flag == 'h' && !strcmp(word, "-h"))
		return FLAG_HELP;
	if (flag > FLAG_BAD && is_spelt_out(word, table[index].name))
		return flag;
	if (flag == ':' && is_spelt_out(word, settings[optopt - FLAG_SETTING].name))
		log_line("%s lacks its value; write %s %s", word, word,
			 settings[optopt - FLAG_SETTING].argument);
	else
		log_line("unknown option '%s'; see acceld --help", word);
	return FLAG_BAD;
}

static enum options_result read_arguments(struct reading *reading, int argc, char **argv)
{
	int flag;

	for (optind = 0; (flag = next_flag(argc, argv)) != FLAG_END;) {
		switch (flag) {
		case FLAG_BAD:
			return OPTIONS_BAD;
		case FLAG_HELP:
			print_help();
			return OPTIONS_DONE;
		case FLAG_VERSION:
			puts("acceld " ACCEL_VERSION);
			return OPTIONS_DONE;
		case FLAG_CHECK:
			reading->check = true;
			break;
		default:
			reading->flags[flag - FLAG_SETTING] = optarg;
		}
	}
	reading->path = reading->flags[index_of("config")] ?: DEFAULT_CONFIG;
	return OPTIONS_RUN;
}

static bool set_from_flag(struct options *options, const struct setting *setting, const char *value)
{
	const char *remedy = setting->set(options, value);

	return !remedy || fail("cannot use --%s '%s'; %s", setting->name, value, remedy);
}

static bool apply_flag(struct reading *reading, const struct setting *setting)
{
	struct options *options = reading->options;
	int flag;

	reading->lines[setting - settings] = 0;
	if (setting->clear)
		setting->clear(options);
	else if (!setting->per_user)
		return set_from_flag(options, setting, reading->flags[setting - settings]);
	/* Every flag of this name counts, and not only the last. */
	for (optind = 0; (flag = next_flag(options->argc, options->argv)) != FLAG_END;) {
		if (flag - FLAG_SETTING == setting - settings &&
		    !set_from_flag(options, setting, optarg))
			return false;
	}
	return true;
}

static bool apply_flags(struct reading *reading)
{
	const char *from_environment = getenv("ACCEL_SOCKET"), **flags = reading->flags;
	struct options *options = reading->options;

	if (!flags[index_of("socket")] && from_environment && from_environment[0])
		flags[index_of("socket")] = from_environment;
	/* A device named on the command line replaces the file's, of either kind. */
	if (flags[index_of("interface")]) {
		memset(options->port, 0, sizeof(options->port));
		memset(options->tap, 0, sizeof(options->tap));
	}
	if (flags[index_of("port")])
		memset(options->interface, 0, sizeof(options->interface));
	for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
		if (flags[i] && settings[i].set && !apply_flag(reading, &settings[i]))
			return false;
	}
	return true;
}

static bool check_together(const struct reading *reading)
{
	int interface = reading->lines[index_of("interface")],
	    port = reading->lines[index_of("port")];
	int tap = reading->lines[index_of("tap")];
	const struct options *options = reading->options;

	if (options->interface[0] && options->port[0] && interface && port)
		return fail(
			"%s:%d: interface and port are both set, here and in line %d; choose one",
			reading->path, max_of(interface, port), min_of(interface, port));
	if (options->interface[0] && options->port[0])
		return fail("--interface and --port are both set; choose one");
	if (options->tap[0] && !options->port[0] && tap)
		return fail("%s:%d: tap is set without port; add port, or drop tap", reading->path,
			    tap);
	if (options->tap[0] && !options->port[0])
		return fail("--tap is set without --port; add --port, or drop --tap");
	/* Removing a core lowers the number of idle cores by one, which must not add it back. */
	if (options->scaling.remove_above < options->scaling.add_below + 1)
		log_line("cores may come and go under a steady load; set --remove-core-above at "
			 "least 1 higher than --add-core-below");
	return true;
}

static enum options_result read_all(struct options *options, int argc, char **argv, unsigned how)
{
	struct reading reading = { .options = options };
	enum options_result result = read_arguments(&reading, argc, argv);
	enum config_result file;

	if (result != OPTIONS_RUN)
		return result;
	memset(options, 0, sizeof(*options));
	options->argc = argc;
	options->argv = argv;
	options->scaling = (struct scaling_policy){ MAX_CORES, 0.2, 1.25, 100 * MILLISECOND };
	options->time_wait = 60 * SECOND;
	set_socket(options, DEFAULT_CONTROL_SOCKET);
	set_group(options, DEFAULT_GROUP);

	if (reading.flags[index_of("config")])
		how &= ~CONFIG_OPTIONAL;
	file = config_read(reading.path, how, set_from_file, &reading);
	if (file == CONFIG_BAD || !apply_flags(&reading) || !check_together(&reading))
		return OPTIONS_BAD;
	options->has_file = file == CONFIG_READ;
	if (!options->tap[0])
		set_tap(options, DEFAULT_TAP);
	if (reading.check)
		printf(options->has_file ? "%s: the settings are good\n"
					 : "%s: there is no such file, so the defaults apply\n",
		       reading.path);
	return reading.check ? OPTIONS_DONE : OPTIONS_RUN;
}

enum options_result options_parse(struct options *options, int argc, char **argv)
{
	return read_all(options, argc, argv, CONFIG_OPTIONAL);
}

bool options_reread(struct options *fresh, const struct options *running,
		    struct setting_names *waiting)
{
	/* A file that has gone is more likely an accident than a wish to lift every limit. */
	unsigned how = CONFIG_AGAIN | (running->has_file ? 0 : CONFIG_OPTIONAL);

	if (read_all(fresh, running->argc, running->argv, how) != OPTIONS_RUN)
		return false;
	waiting->text[0] = '\0';
	for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
		size_t from = settings[i].fixed_from, size = settings[i].fixed_to - from;
		size_t length = strlen(waiting->text);

		if (!memcmp((char *)fresh + from, (const char *)running + from, size))
			continue;
		memcpy((char *)fresh + from, (const char *)running + from, size);
		snprintf(waiting->text + length, sizeof(waiting->text) - length, "%s%s",
			 length ? ", " : "", settings[i].name);
	}
	return true;
}
