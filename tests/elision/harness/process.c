#include "../suite.h"

#include <glob.h>

enum {
	EXIT_SKIPPED = 77
};

static int count_paths(const char *pattern)
{
	glob_t found;

	assert_returns(glob(pattern, 0, NULL, &found), 0);
	int count = (int)found.gl_pathc;

	globfree(&found);
	return count;
}

int thread_count(void)
{
	return count_paths("/proc/self/task/*");
}

int descriptor_count(void)
{
	return count_paths("/proc/self/fd/*");
}

/* Counts the lines that start with the prefix, and gives the number that follows the last. */
static int scan_lines(const char *path, const char *prefix, size_t *number)
{
	FILE *file = fopen(path, "re");
	char line[1024];
	int count = 0;

	assert_non_null(file);
	while (fgets(line, sizeof(line), file)) {
		if (strncmp(line, prefix, strlen(prefix)) != 0)
			continue;
		*number = strtoul(line + strlen(prefix), NULL, 10);
		count++;
	}
	fclose(file);
	return count;
}

int mapping_count(void)
{
	return scan_lines("/proc/self/maps", "", &(size_t){ 0 });
}

size_t status_bytes(const char *name)
{
	size_t kib = 0;

	assert_int_equal(scan_lines("/proc/self/status", name, &kib), 1);
	return kib * KIB;
}

void assert_every_thread(const char *line)
{
	glob_t found;

	assert_returns(glob("/proc/self/task/*/status", 0, NULL, &found), 0);
	for (char **path = found.gl_pathv; *path; path++)
		if (scan_lines(*path, line, &(size_t){ 0 }) != 1)
			fail_at(HERE, "%s lacks the line %s", *path, line);
	globfree(&found);
}

void set_limit(int resource, size_t value)
{
	struct rlimit limit;

	must(getrlimit(resource, &limit));
	limit.rlim_cur = MIN(value, limit.rlim_max);
	must(setrlimit(resource, &limit));
}

void stay_on_one_cpu(void)
{
	cpu_set_t one;

	CPU_ZERO(&one);
	CPU_SET(must(sched_getcpu()), &one);
	must(sched_setaffinity(0, sizeof(one), &one));
}

void assert_dies(void (*run)(int unused), int signal)
{
	int status;

	must(waitpid(child_start(run, -1), &status, 0));
	assert_true(WIFSIGNALED(status));
	assert_int_equal(WTERMSIG(status), signal);
}

void cannot_run(const char *why)
{
	print_error("%s\n", why);
	exit(EXIT_SKIPPED);
}
