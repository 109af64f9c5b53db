/*
 * The part of the survey that reads processes and threads. Any of them may end while it is being
 * read.
 */
#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/sysfs.h"
#include "ctl/survey.h"

/* A thread that uses less than this much of a CPU does not compete with the fast path. */
#define BUSY_PERCENT 20

/* In a stat file, the fields from the state up to utime. */
#define FIELDS_BEFORE_TIMES 11

enum role {
	UNRELATED,
	PROGRAM,
	DAEMON
};

/*
 * The next process or thread id in a folder of /proc. At the end it closes the folder and returns
 * 0.
 */
static pid_t next_id(DIR *folder)
{
	struct dirent *entry;

	while (folder && (entry = readdir(folder))) {
		pid_t id = (pid_t)strtol(entry->d_name, NULL, 10);

		if (id > 0)
			return id;
	}
	if (folder)
		closedir(folder);
	return 0;
}

static bool is_named(const struct survey *survey, pid_t process, const char *name)
{
	char found[NAME_BYTES];

	sysfs_text(PATH("%s/proc/%d/comm", survey->root, process), found, sizeof(found));
	return !strcmp(found, name);
}

static cpu_set_t cpus_of(const struct survey *survey, pid_t process, pid_t thread)
{
	static const char label[] = "\nCpus_allowed_list:";
	char status[16 * KIB], *list;
	cpu_set_t cpus;

	sysfs_text(PATH("%s/proc/%d/task/%d/status", survey->root, process, thread), status,
		   sizeof(status));
	list = strstr(status, label);
	cpus_parse(&cpus, list ? strtok(list + strlen(label), "\n") ?: "" : "");
	return cpus;
}

static void record_fast_path(struct survey *survey, pid_t process)
{
	DIR *threads = opendir(PATH("%s/proc/%d/task", survey->root, process));

	survey->fast_path = process;
	for (pid_t thread; (thread = next_id(threads));) {
		cpu_set_t cpus = cpus_of(survey, process, thread);

		CPU_OR(&survey->placement.fast_cpus, &survey->placement.fast_cpus, &cpus);
	}
}

void survey_find_daemons(struct survey *survey)
{
	DIR *processes = opendir(PATH("%s/proc", survey->root));
	unsigned fast_paths = 0;
	pid_t fast_path = 0;

	/* A container, or hidepid, hides the kernel's threads along with the host's processes. */
	survey->sees_all = is_named(survey, 2, "kthreadd");
	survey->irqbalance = survey->sees_all ? NO : UNKNOWN;
	for (pid_t process; (process = next_id(processes));) {
		if (is_named(survey, process, "irqbalance"))
			survey->irqbalance = YES;
		if (is_named(survey, process, "accel-fastpath")) {
			fast_path = process;
			fast_paths++;
		}
	}
	if (!survey->has_daemon && fast_paths == 1)
		record_fast_path(survey, fast_path);
}

static enum role role_of(struct survey *survey, pid_t process)
{
	FILE *maps = fopen(PATH("%s/proc/%d/maps", survey->root, process), "re");
	enum role role = UNRELATED;
	char line[256];

	if (!maps) {
		survey->sees_all &= errno != EACCES && errno != EPERM;
		return role;
	}
	while (role != DAEMON && fgets(line, sizeof(line), maps)) {
		if (strstr(line, " /memfd:accel-core "))
			role = DAEMON;
		else if (strstr(line, " /memfd:accel-arena "))
			role = PROGRAM;
	}
	fclose(maps);
	return role;
}

/*
 * Reads the name and CPU time from a stat file: "12 (name) S 1 ...", where the name may hold
 * anything, brackets and newlines included.
 */
static bool read_stat(const struct survey *survey, struct task *task)
{
	char text[KIB], *name, *rest;

	sysfs_text(PATH("%s/proc/%d/task/%d/stat", survey->root, task->process, task->thread), text,
		   sizeof(text));
	name = strchr(text, '(');
	rest = name ? strrchr(name, ')') : NULL;
	if (!rest)
		return false;
	snprintf(task->name, sizeof(task->name), "%.*s", (int)(rest - name - 1), name + 1);
	for (int field = 0; rest && field <= FIELDS_BEFORE_TIMES; field++)
		rest = strchr(rest + 1, ' ');
	if (!rest)
		return false;
	task->ticks = strtoul(rest, &rest, 10);
	task->ticks += strtoul(rest, NULL, 10);
	return true;
}

static void survey_process(struct survey *survey, pid_t process)
{
	enum role role = role_of(survey, process);
	DIR *threads;

	/*
	 * Skip our fast path, and acceld, which is meant to share its CPUs. The fast path of
	 * another acceld competes like any other process.
	 */
	if (process == survey->fast_path || (role == DAEMON && is_named(survey, process, "acceld")))
		return;
	threads = opendir(PATH("%s/proc/%d/task", survey->root, process));
	for (pid_t thread; (thread = next_id(threads));) {
		struct task task = { process, thread, .cpus = cpus_of(survey, process, thread),
				     .attached = role == PROGRAM };
		bool confined = survey_has_reserved_cpus(survey) &&
				cpus_within(&task.cpus, &survey->placement.fast_cpus);

		if (CPU_COUNT(&task.cpus) && (task.attached || confined) &&
		    read_stat(survey, &task))
			*(struct task *)survey_grow(&survey->tasks, &survey->task_count,
						    sizeof(task)) = task;
	}
}

void survey_tasks(struct survey *survey, uint64_t (*pause)(void))
{
	DIR *processes = opendir(PATH("%s/proc", survey->root));
	uint64_t tick = SECOND / (uint64_t)sysconf(_SC_CLK_TCK), elapsed;
	size_t kept = 0;

	for (pid_t process; (process = next_id(processes));)
		survey_process(survey, process);
	/* The search may have taken long, so read the starting CPU times again now. */
	for (size_t i = 0; i < survey->task_count; i++)
		read_stat(survey, &survey->tasks[i]);
	elapsed = survey->task_count ? pause() : 0;
	for (size_t i = 0; i < survey->task_count; i++) {
		struct task task = survey->tasks[i];
		unsigned long before = task.ticks;

		if (!read_stat(survey, &task) || task.ticks < before)
			continue;
		task.busy_percent =
			(unsigned)min_of((task.ticks - before) * tick * 100 / elapsed, 100u);
		if (task.attached || task.busy_percent >= BUSY_PERCENT)
			survey->tasks[kept++] = task;
	}
	survey->task_count = kept;
}
