/* The doctor's checks of a unit's sandboxing settings. */
#include <grp.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/abi/arena.h"
#include "common/abi/shim_calls.h"
#include "ctl/doctor/unit.h"

#define MOST_GROUPS 1024

#define NAME_OF(call) #call,
static const char *const shim_calls[] = { SHIM_CALLS(NAME_OF) KEEPER_CALLS(NAME_OF) };

static bool is_on(const struct unit *unit, const char *name)
{
	return setting(unit, name)[0] && strcmp(setting(unit, name), "no") != 0;
}

/* A list that starts with a tilde names what is denied. */
static bool allows(const char *list, const char *word)
{
	return list[0] == '~' ? !has_word(list + 1, word) : !list[0] || has_word(list, word);
}

/* Returns the length of @folder if @path is in it, and otherwise 0. */
static size_t depth_in(const char *folder, const char *path)
{
	size_t length = strlen(folder);

	if (!length || strncmp(path, folder, length) != 0)
		return 0;
	return folder[length - 1] == '/' || !path[length] || path[length] == '/' ? length : 0;
}

/*
 * The greatest depth_in() over a list of folders, whose entries may be like "-/run" or "/run:ro".
 */
static size_t depth_in_any(const char *list, const char *path)
{
	size_t deepest = 0;
	char real[PATH_MAX];

	for (struct path word; next_word(&list, &word);) {
		char *folder = word.text + strspn(word.text, "-+");

		folder[strcspn(folder, ":")] = '\0';
		deepest = max_of(deepest, depth_in(realpath(folder, real) ?: folder, path));
	}
	return deepest;
}

/* Returns the setting that hides @path, which has no symbolic link in it, or NULL. */
static const char *hidden_by(const struct unit *unit, const char *path)
{
	static const char *const roots[] = { "RootDirectory", "RootImage" };

	if (depth_in_any(setting(unit, "InaccessiblePaths"), path))
		return "InaccessiblePaths";
	if (depth_in_any(setting(unit, "BindPaths"), path) ||
	    depth_in_any(setting(unit, "BindReadOnlyPaths"), path))
		return NULL;
	if (depth_in_any(setting(unit, "TemporaryFileSystem"), path))
		return "TemporaryFileSystem";
	if (is_on(unit, "PrivateTmp") && depth_in_any("/tmp /var/tmp", path))
		return "PrivateTmp";
	if (has_word("yes tmpfs", setting(unit, "ProtectHome")) &&
	    depth_in_any("/home /root /run/user", path))
		return "ProtectHome";
	for (size_t i = 0; i < ARRAY_SIZE(roots); i++) {
		const char *root = setting(unit, roots[i]);

		if (root[0] && access(PATH("%s%s", root, path), F_OK))
			return roots[i];
	}
	return NULL;
}

static struct path resolve(const char *path)
{
	struct path real;

	return realpath(path, real.text) ? real : make_path("%s", path);
}

static struct path folder_of(struct path path)
{
	char *slash = strrchr(path.text, '/');

	if (slash)
		slash[slash == path.text] = '\0';
	return path;
}

static void examine_view(struct doctor *doctor, const struct unit *unit, const char *kind,
			 struct path path, struct path to_bind)
{
	const char *cause = hidden_by(unit, path.text);

	if (!cause)
		return;
	diagnose(doctor, BLOCKER, kind, "%s= hides %s from it", cause, path.text);
	if (!strcmp(cause, "InaccessiblePaths"))
		prescribe(doctor, "take that path out of InaccessiblePaths=");
	else
		prescribe_line(doctor, unit, "%sBindReadOnlyPaths=%s",
			       strcmp(cause, "ProtectHome") ? "" : "ProtectHome=tmpfs and ",
			       plain_word(to_bind.text, "PATH"));
}

static void examine_files(struct doctor *doctor, const struct unit *unit)
{
	struct path shim = resolve(unit->shim.text), socket = resolve(unit->socket.text);

	/* Advise binding the socket's folder, since each start of acceld makes a new socket. */
	examine_view(doctor, unit, "socket_hidden", socket, folder_of(socket));
	if (!shim.text[0])
		return;
	examine_view(doctor, unit, "shim_hidden", shim, shim);
	if (depth_in_any(setting(unit, "NoExecPaths"), shim.text) >
	    depth_in_any(setting(unit, "ExecPaths"), shim.text)) {
		diagnose(doctor, BLOCKER, "shim_not_executable",
			 "NoExecPaths= covers %s, so the loader skips it", shim.text);
		prescribe_line(doctor, unit, "ExecPaths=%s",
			       plain_word(folder_of(shim).text, "FOLDER"));
	}
}

static bool is_number(const char *word, unsigned long number)
{
	char *end;

	return strtoul(word, &end, 10) == number && end != word && !*end;
}

static bool lists_group(const char *list, gid_t wanted)
{
	for (struct path word; next_word(&list, &word);) {
		const struct group *group = getgrnam(word.text);

		if (group ? group->gr_gid == wanted : is_number(word.text, wanted))
			return true;
	}
	return false;
}

static bool may_use(const struct unit *unit, const struct stat *socket)
{
	const char *user = setting(unit, "User");
	const struct passwd *account = getpwnam(user);
	gid_t groups[MOST_GROUPS];
	int count = MOST_GROUPS;

	if (account ? account->pw_uid == socket->st_uid : is_number(user, socket->st_uid))
		return true;
	if ((!user[0] && !is_on(unit, "DynamicUser")) || socket->st_mode & S_IWOTH ||
	    lists_group(setting(unit, "Group"), socket->st_gid) ||
	    lists_group(setting(unit, "SupplementaryGroups"), socket->st_gid))
		return true;
	if (!account || getgrouplist(user, account->pw_gid, groups, &count) < 0)
		return false;
	while (count--) {
		if (groups[count] == socket->st_gid)
			return true;
	}
	return false;
}

static void examine_user(struct doctor *doctor, const struct unit *unit)
{
	const struct group *group;
	struct stat socket;

	if (stat(unit->socket.text, &socket) || may_use(unit, &socket))
		return;
	diagnose(doctor, BLOCKER, "not_in_group", "its user, %s, may not use %s",
		 setting(unit, "User"), unit->socket.text);
	group = socket.st_gid ? getgrgid(socket.st_gid) : NULL;
	if (group)
		prescribe_line(doctor, unit, "SupplementaryGroups=%s",
			       plain_word(group->gr_name, "GROUP"));
	else
		prescribe(doctor, "groupadd --system accel && systemctl restart accel  # and give "
				  "the unit SupplementaryGroups=accel");
}

static void examine_network(struct doctor *doctor, const struct unit *unit)
{
	pid_t process = (pid_t)strtol(setting(unit, "MainPID"), NULL, 10);

	if (process > 0 ? is_apart_from_daemon(doctor, process) : is_on(unit, "PrivateNetwork")) {
		diagnose(doctor, BLOCKER, "other_namespace",
			 "it is in another network namespace than acceld, which refuses it");
		prescribe(doctor,
			  "start an acceld in that namespace, and set the unit's ACCEL_SOCKET");
	}
	if (!allows(setting(unit, "RestrictAddressFamilies"), "AF_UNIX")) {
		diagnose(doctor, BLOCKER, "no_unix_sockets",
			 "RestrictAddressFamilies= keeps it from acceld's socket");
		prescribe_line(doctor, unit, "RestrictAddressFamilies=AF_UNIX");
	}
}

/*
 * systemd implements each of these settings with a BPF program on the unit's cgroup, which accel
 * bypasses.
 */
static void examine_filters(struct doctor *doctor, const struct unit *unit)
{
	static const char *const filters[] = {
		"IPAddressDeny",       "IPAddressAllow",     "IPAccounting",
		"IPIngressFilterPath", "IPEgressFilterPath", "RestrictNetworkInterfaces",
	};

	for (size_t i = 0; i < ARRAY_SIZE(filters); i++) {
		/* A lone tilde is an empty deny list, which filters nothing. */
		if (!is_on(unit, filters[i]) || !strcmp(setting(unit, filters[i]), "~"))
			continue;
		diagnose(doctor, doctor->has_allow_list ? NOTE : BLOCKER, "cgroup_filter",
			 "it has %s=, so only the ports in allow-in and allow-out are accelerated",
			 filters[i]);
		prescribe(doctor, LIST_THE_PORT);
		return;
	}
}

static void examine_calls(struct doctor *doctor, const struct unit *unit)
{
	const char *filter = setting(unit, "SystemCallFilter");
	struct path pin = unit_variable(&unit->properties, "ACCEL_PIN"), denied = { "" };

	for (size_t i = 0; i < ARRAY_SIZE(shim_calls); i++) {
		if (!allows(filter, shim_calls[i]))
			denied = make_path("%s %s", denied.text, shim_calls[i]);
	}
	if (pin.text[0] && strcasecmp(pin.text, "off") != 0 && !allows(filter, "sched_setaffinity"))
		denied = make_path("%s sched_setaffinity", denied.text);
	if (!denied.text[0])
		return;
	diagnose(doctor, BLOCKER, "calls_filtered",
		 "SystemCallFilter= forbids calls that the shim makes:%s", denied.text);
	prescribe_line(doctor, unit, "SystemCallFilter=%s", denied.text + 1);
}

/* What the shim maps before any traffic, with its own code and data, is less than this. */
#define SHIM_ADDRESS_SPACE (32 * MIB)

static void examine_limits(struct doctor *doctor, const struct unit *unit)
{
	char *end;
	unsigned long long limit = strtoull(setting(unit, "LimitASSoft"), &end, 10);

	if (limit && !*end && limit <= SHIM_ADDRESS_SPACE) {
		diagnose(doctor, BLOCKER, "address_space",
			 "LimitAS= leaves no room for the %u MiB that the shim maps",
			 SHIM_ADDRESS_SPACE / MIB);
		prescribe_line(doctor, unit, "LimitAS=infinity, and use MemoryMax= instead");
	}
}

void examine_sandbox(struct doctor *doctor, const struct unit *unit)
{
	examine_files(doctor, unit);
	examine_user(doctor, unit);
	examine_network(doctor, unit);
	examine_filters(doctor, unit);
	examine_calls(doctor, unit);
	examine_limits(doctor, unit);
}
