#include "shim/runtime/settings.h"

#include <stdlib.h>
#include <string.h>

#include "common/abi/control.h"
#include "shim/runtime/libc.h"
#include "shim/runtime/report.h"
#include "wlog/directory.h"

#define DEFAULT_ELIDE_THRESHOLD (32 * KIB)
#define DEFAULT_ELIDE_MEMORY (256 * MIB)
#define DEFAULT_PMEM_SIZE (64 * MIB)
#define LARGEST_SIZE ((size_t)1 << 40)

struct settings settings = { .socket = DEFAULT_CONTROL_SOCKET, .log_file = "", .stats_file = "" };

static char socket_path[PATH_MAX] SPARSE, log_path[PATH_MAX] SPARSE, stats_path[PATH_MAX] SPARSE;

/* A set-user-id program must not write files, or trust a daemon, of its caller's choice. */
static const char *variable(const char *name)
{
	const char *value = secure_getenv(name);

	return value && *value ? value : NULL;
}

/* Copies @path, and makes it absolute if the result is shorter than @longest bytes. */
static const char *copy_path(char to[PATH_MAX], const char *path, size_t longest)
{
	long length = path[0] == '/' ? 0 : sys(SYS_getcwd, to, PATH_MAX);

	if (length > 0 && (size_t)length + strlen(path) < longest)
		to[length - 1] = '/';
	else
		length = 0;
	memccpy(to + length, path, '\0', PATH_MAX - 1 - (size_t)length);
	return to;
}

static void read_log(const char *value)
{
	static const char *const names[] = { "off", "error", "info", "debug" };
	size_t length = strcspn(value, ":");

	if (value[length] && value[length + 1])
		settings.log_file = copy_path(log_path, value + length + 1, PATH_MAX);
	for (size_t level = 0; level < ARRAY_SIZE(names); level++) {
		if (strlen(names[level]) == length && !strncasecmp(value, names[level], length)) {
			settings.log_level = (enum log_level)level;
			settings.silent = level == LOG_NOTHING;
			return;
		}
	}
	settings.log_level = LOG_ERROR;
	log_at(LOG_ERROR, "ACCEL_LOG=%s is not understood; use off, error, info or debug[:FILE]",
	       value);
}

static bool read_switch(const char *name, bool by_default)
{
	const char *value = variable(name);

	if (value && (!strcmp(value, "0") || !strcmp(value, "1")))
		return *value == '1';
	if (value)
		log_at(LOG_ERROR, "%s=%s is ignored; use 0 or 1", name, value);
	return by_default;
}

static enum elide_mode read_elide_mode(void)
{
	const char *value = variable("ACCEL_ELIDE");

	if (!value)
		return ELIDE_WHERE_IT_PAYS;
	if (!strcasecmp(value, "force"))
		return ELIDE_FORCE;
	if (!strcmp(value, "0"))
		return ELIDE_OFF;
	if (strcmp(value, "1") != 0)
		log_at(LOG_ERROR, "ACCEL_ELIDE=%s is ignored; use 0, 1 or force", value);
	return ELIDE_WHERE_IT_PAYS;
}

static enum takeover_mode read_takeover_mode(uint64_t *seed)
{
	static const char random[] = "random:";
	const char *value = variable("ACCEL_TAKEOVER"), *digits;
	char *rest;

	if (!value || !strcasecmp(value, "auto"))
		return TAKEOVER_AUTO;
	if (!strcasecmp(value, "eager"))
		return TAKEOVER_EAGER;
	if (!strncasecmp(value, random, strlen(random))) {
		digits = value + strlen(random);
		*seed = strtoull(digits, &rest, 10);
		if (rest != digits && !*rest)
			return TAKEOVER_RANDOM;
	}
	log_at(LOG_ERROR, "ACCEL_TAKEOVER=%s is ignored; use auto, eager or random:SEED", value);
	return TAKEOVER_AUTO;
}

/* Parses a size such as 65536, 64K, 64KB or 64 KiB. Returns 0 for anything else. */
static size_t parse_size(const char *text)
{
	static const char units[] = "kmg";
	char *rest;
	unsigned long long size = strtoull(text, &rest, 10);
	const char *unit;

	if (size > LARGEST_SIZE)
		return 0;
	rest += strspn(rest, " ");
	unit = *rest ? strchr(units, *rest | ' ') : NULL;
	if (unit) {
		size = min_of(size, (unsigned long long)UINT32_MAX) << 10 * (unit - units + 1);
		rest += strcasecmp(rest + 1, "ib") ? 1 : 2;
	}
	return size <= LARGEST_SIZE && (!*rest || !strcasecmp(rest, "b")) ? size : 0;
}

static size_t read_size(const char *name, size_t least, size_t by_default)
{
	const char *value = variable(name);
	size_t size = value ? parse_size(value) : by_default;

	if (size >= least)
		return size;
	log_at(LOG_ERROR, "%s=%s is ignored; use a size from %zuK to 1024G", name, value,
	       least / KIB);
	return by_default;
}

static bool read_pin(cpu_set_t *cpus)
{
	const char *value = variable("ACCEL_PIN");

	if (!value || !strcasecmp(value, "off"))
		return false;
	if (!strcasecmp(value, "auto"))
		memset(cpus, 0xff, sizeof(*cpus));
	else if (!cpus_parse(cpus, value))
		log_at(LOG_ERROR, "ACCEL_PIN=%s is ignored; use auto, off, or CPUs such as 0,4-7",
		       value);
	return CPU_COUNT(cpus);
}

static void split_patterns(char *to, const char *list)
{
	for (size_t length; *(list += strspn(list, ":")); list += length, to += length + 1) {
		length = strcspn(list, ":");
		memcpy(to, list, length);
	}
}

static bool read_pmem(void)
{
	static char directory_path[PATH_MAX] SPARSE,
		wlog_path[PATH_MAX + sizeof("/" WLOG_LOG)] SPARSE;
	static char patterns[PATH_MAX + 2] SPARSE;
	const char *directory = variable("ACCEL_PMEM_DIR"), *files = variable("ACCEL_PMEM_FILES");

	if (!directory && !files)
		return false;
	if (!directory || !files || strlen(files) > PATH_MAX || strlen(directory) > PATH_MAX / 2) {
		log_at(LOG_ERROR,
		       "the write log is off: it needs both ACCEL_PMEM_DIR, of at most %d bytes, "
		       "and ACCEL_PMEM_FILES, of at most %d",
		       PATH_MAX / 2, PATH_MAX);
		return false;
	}
	split_patterns(patterns, files);
	settings.pmem_files = patterns;
	settings.pmem_size =
		read_size("ACCEL_PMEM_SIZE", MIB, DEFAULT_PMEM_SIZE) / PAGE_BYTES * PAGE_BYTES;
	settings.pmem_references = read_switch("ACCEL_PMEM_REFERENCES", true);
	copy_path(directory_path, directory, PATH_MAX);
	memcpy(stpcpy(wlog_path, directory_path), "/" WLOG_LOG, sizeof("/" WLOG_LOG));
	settings.pmem_log = wlog_path;
	settings.pmem_directory = directory_path;
	return true;
}

void settings_read(void)
{
	const char *log = variable("ACCEL_LOG"), *stats = variable("ACCEL_STATS");
	const char *control = variable("ACCEL_SOCKET");

	memccpy(settings.program, program_invocation_short_name, '\0',
		sizeof(settings.program) - 1);
	if (log)
		read_log(log);
	if (stats)
		settings.stats_file = copy_path(stats_path, stats, PATH_MAX);
	if (control)
		settings.socket = copy_path(socket_path, control,
					    sizeof(((struct sockaddr_un *)NULL)->sun_path));
	settings.net = read_switch("ACCEL_NET", true);
	settings.require = read_switch("ACCEL_REQUIRE", false);
	settings.pin = read_pin(&settings.pin_cpus) && settings.net;
	settings.takeover = read_takeover_mode(&settings.takeover_seed);
	settings.elide = read_elide_mode();
	settings.elide_threshold =
		read_size("ACCEL_ELIDE_THRESHOLD", PAGE_BYTES,
			  settings.elide == ELIDE_FORCE ? PAGE_BYTES : DEFAULT_ELIDE_THRESHOLD);
	settings.elide_memory = read_size("ACCEL_ELIDE_MEMORY", PAGE_BYTES, DEFAULT_ELIDE_MEMORY);
	settings.pmem_off = !read_pmem();
}
