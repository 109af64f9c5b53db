#include "runner.h"
#include "../suite.h"

#include <fnmatch.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

enum {
	WATCHDOG_SECONDS = 20,
	MOST_CASES = 1024,
	MOST_ARGUMENTS = 256
};

#define DECLARE_GROUP(name) extern const struct suite_group name##_group;
#define LIST_GROUP(name) &name##_group,

SUITE_GROUPS(DECLARE_GROUP)
static const struct suite_group *const groups[] = { SUITE_GROUPS(LIST_GROUP) };

struct entry {
	char name[128]; /* GROUP/CASE */
	const char *group;
	void (*run)(void);
	bool selected;
};

static struct entry entries[MOST_CASES];
static size_t entry_count;
static char **command_line;

static void gather_entries(void)
{
	for (size_t g = 0; g < COUNT(groups); g++) {
		for (size_t c = 0; c < groups[g]->count; c++) {
			assert_true(entry_count < MOST_CASES);
			struct entry *entry = &entries[entry_count++];

			(void)snprintf(entry->name, sizeof(entry->name), "%s/%s", groups[g]->name,
				       groups[g]->cases[c].name);
			entry->group = groups[g]->name;
			entry->run = groups[g]->cases[c].run;
		}
	}
}

static bool select_matching(const char *pattern)
{
	bool found = false;

	for (struct entry *entry = entries; entry < entries + entry_count; entry++)
		if (strcmp(pattern, entry->group) == 0 || fnmatch(pattern, entry->name, 0) == 0)
			found = entry->selected = true;
	if (!found)
		print_error("socket-suite: no case matches '%s'; see --list\n", pattern);
	return found;
}

static bool select_entries(struct selection selection)
{
	gather_entries();
	for (int i = 0; i < selection.count; i++)
		if (!select_matching(selection.patterns[i]))
			return false;
	return selection.count > 0 || select_matching("*");
}

int list_cases(struct selection selection)
{
	if (!select_entries(selection))
		return EXIT_USAGE;
	for (size_t i = 0; i < entry_count; i++)
		if (entries[i].selected)
			puts(entries[i].name);
	return EXIT_SUCCESS;
}

int run_case_here(const char *name)
{
	gather_entries();
	for (size_t i = 0; i < entry_count; i++) {
		if (strcmp(name, entries[i].name) != 0)
			continue;
		/*
		 * Have a failed check abort, since cmocka's usual longjmp cannot leave another
		 * thread.
		 */
		setenv("CMOCKA_TEST_ABORT", "1", 1);
		entries[i].run();
		return EXIT_SUCCESS;
	}
	print_error("socket-suite: no case is named '%s'; see --list\n", name);
	return EXIT_USAGE;
}

/* Runs the case by exec, so that only the cases about fork depend on how the shim handles fork. */
static _Noreturn void become_case(char *name)
{
	char *arguments[MOST_ARGUMENTS] = { command_line[0], "--in-process", name };
	sigset_t none;

	for (size_t i = 1; command_line[i] && i + 3 < MOST_ARGUMENTS; i++)
		arguments[i + 2] = command_line[i];
	setpgid(0, 0);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	close_range(STDERR_FILENO + 1, ~0u, CLOSE_RANGE_CLOEXEC);
	execv("/proc/self/exe", arguments);
	perror("socket-suite: exec");
	_exit(EXIT_FAILURE);
}

static long watchdog_seconds(void)
{
	return (long)WATCHDOG_SECONDS * slowness();
}

/* Leaves the child unreaped, so that its process group's number cannot be reused yet. */
static bool ends_in_time(pid_t child, const sigset_t *child_signal)
{
	const struct timespec limit = { .tv_sec = watchdog_seconds() };

	for (;;) {
		siginfo_t info = { 0 };

		must(waitid(P_PID, child, &info, WEXITED | WNOHANG | WNOWAIT));
		if (info.si_pid == child)
			return true;
		if (sigtimedwait(child_signal, NULL, &limit) < 0 && errno == EAGAIN)
			return false;
	}
}

static void supervise_case(void **state)
{
	struct entry *entry = *state;
	sigset_t child_signal;
	int status;

	sigemptyset(&child_signal);
	sigaddset(&child_signal, SIGCHLD);
	must(sigprocmask(SIG_BLOCK, &child_signal, NULL));
	pid_t child = must(fork());

	if (child == 0)
		become_case(entry->name);
	bool in_time = ends_in_time(child, &child_signal);

	/* Kill the whole process group, which includes whatever the case has started. */
	kill(-child, SIGKILL);
	must(waitpid(child, &status, 0));
	if (!in_time)
		fail_at(HERE, "%s hung for %ld seconds", entry->name, watchdog_seconds());
	/* A failed check aborts, and cmocka leaves its last line open. */
	if (WIFSIGNALED(status))
		fail_at(HERE, "\n%s ended by SIG%s", entry->name, sigabbrev_np(WTERMSIG(status)));
	assert_int_equal(WEXITSTATUS(status), EXIT_SUCCESS);
}

int run_cases(struct selection selection, char **arguments)
{
	static struct CMUnitTest tests[MOST_CASES];
	size_t count = 0;

	if (!select_entries(selection))
		return EXIT_USAGE;
	command_line = arguments;
	for (size_t i = 0; i < entry_count; i++)
		if (entries[i].selected)
			tests[count++] = (struct CMUnitTest){
				.name = entries[i].name,
				.test_func = supervise_case,
				.initial_state = &entries[i],
			};
	int failures = _cmocka_run_group_tests("sockets", tests, count, NULL, NULL);

	return failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
