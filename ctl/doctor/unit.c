/* The doctor's checks of a unit's command, environment and running processes. */
#include "ctl/doctor/unit.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/abi/control.h"
#include "common/base/log.h"
#include "ctl/binary.h"
#include "ctl/listing.h"
#include "ctl/shim_path.h"

#define DROP_IN ACCEL_DATADIR "/redis-server.conf"
#define SYSTEMD_SEARCH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define MOST_WORDS 32

/* What the unit's processes have mapped, taken together. */
struct processes {
	pid_t main;
	bool seen, have_shim, have_old_shim, have_arena, attached;
};

static bool is_listed(const struct listing *programs, pid_t process)
{
	listing_for_each(struct program_entry, program, programs) {
		for (uint32_t i = 0; i < program->entry.pid_count; i++) {
			if (pids_of(program)[i] == process)
				return true;
		}
	}
	return false;
}

static void look_at_process(struct processes *found, const struct listing *programs, pid_t process)
{
	FILE *maps = fopen(PATH("/proc/%d/maps", process), "re");
	char *line = NULL;
	size_t room = 0;

	while (maps && getline(&line, &room, maps) > 0) {
		found->seen = true;
		found->have_shim |= strstr(line, "/" SHIM_NAME) != NULL;
		found->have_old_shim |= strstr(line, "/" SHIM_NAME " (deleted)") != NULL;
		found->have_arena |= strstr(line, " /memfd:accel-arena ") != NULL;
	}
	found->attached |= process > 0 && is_listed(programs, process);
	free(line);
	if (maps)
		fclose(maps);
}

static struct processes look_at_processes(const struct doctor *doctor, const struct unit *unit)
{
	struct processes found = { .main = (pid_t)strtol(setting(unit, "MainPID"), NULL, 10) };
	const char *group = setting(unit, "ControlGroup");
	FILE *members = group[0] ? fopen(PATH("/sys/fs/cgroup%s/cgroup.procs", group), "re") : NULL;
	struct listing programs = { NULL };
	char line[32];

	if (doctor->serves)
		listing_ask(doctor->socket, CONTROL_PROGRAMS, (struct listing_filter){ 0 },
			    &programs);
	look_at_process(&found, &programs, found.main);
	while (members && !found.attached && fgets(line, sizeof(line), members))
		look_at_process(&found, &programs, (pid_t)strtol(line, NULL, 10));
	if (members)
		fclose(members);
	free(programs.bytes);
	return found;
}

/* Returns the command behind accelctl's own @words, or NULL if they do not say `run`. */
static char **behind_run(char **words, struct path *socket)
{
	static const char option[] = "--socket=";
	bool runs = false;

	for (; *words; words++) {
		if (!strcmp(*words, "--socket") && words[1])
			*socket = make_path("%s", *++words);
		else if (!strncmp(*words, option, strlen(option)))
			*socket = make_path("%s", *words + strlen(option));
		else if (!runs && !strcmp(*words, "run"))
			runs = true;
		else
			break;
	}
	return runs ? words + (*words && !strcmp(*words, "--")) : NULL;
}

/* ExecStart is "{ path=FILE ; argv[]=WORDS ; ...". Returns whether `accelctl run` starts it. */
static bool examine_program(struct doctor *doctor, struct unit *unit)
{
	const char *start = setting(unit, "ExecStart");
	const char *path = strstr(start, "path="), *words = strstr(start, " ; argv[]=");
	struct path search = unit_variable(&unit->properties, "PATH"), program, line, file;
	char *argv[MOST_WORDS + 1] = { NULL }, **command = NULL, *rest;
	const struct obstacle *obstacle;
	bool wrapped;

	if (!path || !words || words < path)
		return false;
	path += strlen("path=");
	program = make_path("%.*s", (int)(words - path), path);
	words += strlen(" ; argv[]=");
	line = make_path("%.*s", (int)((strstr(words, " ; ") ?: strchr(words, '\0')) - words),
			 words);
	for (int i = 0; i < MOST_WORDS && (argv[i] = strtok_r(i ? NULL : line.text, " ", &rest));)
		i++;
	argv[0] = program.text;

	if (!strcmp(basename(argv[0]), "accelctl"))
		command = behind_run(argv + 1, &unit->socket);
	wrapped = command;
	command = command ?: argv;
	obstacle = *command ? binary_examine(command, search.text[0] ? search.text : SYSTEMD_SEARCH,
					     &file)
			    : NULL;
	if (obstacle) {
		diagnose(doctor, BLOCKER, obstacle->kind, "%s %s", file.text, obstacle->problem);
		prescribe(doctor, "%s", obstacle->remedy);
	}
	return wrapped;
}

/* Returns whether LD_PRELOAD names a shim. */
static bool examine_preload(struct doctor *doctor, struct unit *unit)
{
	struct path list = unit_variable(&unit->properties, "LD_PRELOAD");
	char *rest, *entry = strtok_r(list.text, PRELOAD_SEPARATORS, &rest);

	while (entry && !shim_is_named(entry, strlen(entry)))
		entry = strtok_r(NULL, PRELOAD_SEPARATORS, &rest);
	if (!entry || entry[0] != '/')
		return entry;
	unit->shim = make_path("%s", entry);
	if (access(entry, F_OK)) {
		diagnose(doctor, BLOCKER, "wrong_shim", "it preloads %s, which does not exist",
			 entry);
		prescribe_line(doctor, unit, "Environment=LD_PRELOAD=%s",
			       plain_word(doctor->shim.text, INSTALLED_SHIM));
	}
	return true;
}

static void advise_drop_in(struct doctor *doctor, const struct unit *unit)
{
	diagnose(doctor, BLOCKER, "not_preloaded", "its LD_PRELOAD does not name " SHIM_NAME);
	if (access(DROP_IN, R_OK) || unit_variable(&unit->properties, "LD_PRELOAD").text[0])
		prescribe(doctor,
			  "systemctl edit %s  # add %s to Environment=LD_PRELOAD=", unit->name,
			  plain_word(doctor->shim.text, INSTALLED_SHIM));
	else
		prescribe(doctor,
			  "mkdir -p /etc/systemd/system/%s.d && ln -s " DROP_IN
			  " /etc/systemd/system/%s.d/accel.conf && systemctl daemon-reload && "
			  "systemctl restart %s",
			  unit->name, unit->name, unit->name);
}

static void examine_environment(struct doctor *doctor, struct unit *unit)
{
	if (!unit->socket.text[0])
		unit->socket = unit_variable(&unit->properties, "ACCEL_SOCKET");
	if (!unit->socket.text[0])
		unit->socket = make_path(DEFAULT_CONTROL_SOCKET);
	if (strcmp(unit->socket.text, doctor->socket) != 0) {
		diagnose(doctor, BLOCKER, "other_socket", "it looks for acceld at %s, not at %s",
			 unit->socket.text, doctor->socket);
		prescribe(doctor,
			  "set its ACCEL_SOCKET, or give accelctl its socket with --socket");
	}
	if (!strcmp(unit_variable(&unit->properties, "ACCEL_NET").text, "0")) {
		diagnose(doctor, BLOCKER, "switched_off",
			 "ACCEL_NET=0 leaves its sockets to the kernel");
		prescribe(doctor, "remove that variable");
	}
}

static void examine_relations(struct doctor *doctor, const struct unit *unit)
{
	if (!strcmp(setting(unit, "NeedDaemonReload"), "yes")) {
		diagnose(doctor, NOTE, "not_reloaded",
			 "its files have changed since systemd read them");
		prescribe(doctor, "systemctl daemon-reload");
	}
	if (has_word(setting(unit, "Requires"), "accel.service") ||
	    has_word(setting(unit, "BindsTo"), "accel.service") ||
	    has_word(setting(unit, "PartOf"), "accel.service")) {
		diagnose(doctor, NOTE, "bound_to_accel",
			 "systemd stops it, and so ends its connections, whenever accel restarts");
		prescribe(doctor, "name accel.service only in Wants= and After=");
	}
}

static void examine_processes(struct doctor *doctor, const struct unit *unit,
			      const struct processes *found, bool preloads)
{
	if (found->main <= 0) {
		diagnose(doctor, NOTE, "not_running",
			 "it has no main process, so only its settings "
			 "were examined");
		prescribe(doctor, "systemctl start %s", unit->name);
	} else if (!found->seen) {
		diagnose(doctor, NOTE, "not_visible", "this user cannot look into its processes");
		prescribe(doctor, "run accelctl doctor as root");
	} else if (preloads && !found->have_shim) {
		diagnose(doctor, BLOCKER, "not_loaded", "its processes run without the shim");
		prescribe(doctor, "systemctl restart %s  # then see its log for a word from ld.so",
			  unit->name);
	} else if (doctor->serves && found->have_arena && !found->attached) {
		diagnose(doctor, BLOCKER, "not_rejoined",
			 "it has lost an earlier acceld, and has not come back to this one");
		prescribe(doctor, "systemctl restart %s  # unless accel has only just started",
			  unit->name);
	} else if (found->have_old_shim) {
		diagnose(doctor, NOTE, "old_shim",
			 "it runs a shim that has since been replaced, and uses the kernel if that "
			 "one speaks another protocol");
		prescribe(doctor, "systemctl restart %s", unit->name);
	} else if (doctor->has_fast_path && found->have_shim && !found->have_arena) {
		diagnose(doctor, NOTE, "not_attached",
			 "it has the shim, but no connection to another host has been busy enough "
			 "yet, or it was refused");
		prescribe_line(doctor, unit, "Environment=ACCEL_LOG=info");
	}
}

static void examine(struct doctor *doctor, struct unit *unit)
{
	struct processes found = look_at_processes(doctor, unit);
	bool wrapped = examine_program(doctor, unit);
	bool preloads = examine_preload(doctor, unit) || wrapped;

	/* A wrapper script may do the preloading. */
	if (!preloads && !found.have_shim)
		advise_drop_in(doctor, unit);
	examine_environment(doctor, unit);
	examine_sandbox(doctor, unit);
	examine_relations(doctor, unit);
	examine_processes(doctor, unit, &found, preloads);
}

bool examine_unit(struct doctor *doctor, const char *name)
{
	struct unit unit = { .shim = doctor->shim };
	bool known = properties_fetch(&unit.properties, name);

	if (known && strcmp(setting(&unit, "LoadState"), "loaded") != 0)
		known = fail(
			"cannot examine '%s', whose state is '%s'; see systemctl list-unit-files",
			name, setting(&unit, "LoadState"));
	if (known && !setting(&unit, "MainPID")[0])
		known = fail("'%s' is not a service; name the unit that runs the program", name);
	if (known) {
		unit.name = plain_word(setting(&unit, "Id"), "UNIT");
		examine(doctor, &unit);
	}
	free(unit.properties.text);
	return known;
}
