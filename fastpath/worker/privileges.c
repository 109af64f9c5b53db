/* The fast path parses every packet, so once the network device is open it keeps no privilege. */
#include <dirent.h>
#include <grp.h>
#include <linux/capability.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/base/message.h"
#include "fastpath/worker/worker.h"

#define THREAD_TIMEOUT (10 * SECOND)
#define NOBODY 65534

static sem_t thread_done;
static _Atomic bool thread_failed;

/*
 * This needs CAP_SETPCAP. Without that the bounding set stays, but no_new_privs makes it useless.
 */
static void empty_bounding_set(int signal UNUSED)
{
	for (long capability = 0; !sys(SYS_prctl, PR_CAPBSET_DROP, capability, 0, 0, 0);)
		capability++;
	sem_post(&thread_done);
}

/* Emptying the permitted set empties the ambient set too. */
static void drop_capabilities(int signal UNUSED)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { { 0 } };

	if (sys(SYS_capset, &header, none) || sys(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
		thread_failed = true;
	sem_post(&thread_done);
}

/*
 * Runs @step in each thread, as a signal handler. Only a thread itself can drop its capabilities,
 * and DPDK has started threads of its own.
 */
static bool in_every_thread(void (*step)(int signal))
{
	const struct sigaction action = { .sa_handler = step, .sa_flags = SA_RESTART };
	const struct timespec deadline = to_timespec(clock_now() + THREAD_TIMEOUT);
	DIR *threads = opendir("/proc/self/task");
	bool done = threads && !sem_init(&thread_done, 0, 0) && !sigaction(SIGUSR1, &action, NULL);
	struct dirent *entry;

	while (done && (entry = readdir(threads))) {
		pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);

		if (thread && !tgkill(getpid(), thread, SIGUSR1))
			done = !sem_clockwait(&thread_done, CLOCK_MONOTONIC, &deadline);
	}
	if (threads)
		closedir(threads);
	return done && !thread_failed;
}

/* Checks our own capabilities, which are still the same as acceld's. */
static bool acceld_may_kill_anyone(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { { 0 } };

	return !sys(SYS_capget, &header, sets) && sets[0].effective & 1u << CAP_KILL;
}

static void give_up(const char *why)
{
	link_report(LINK_FAILED, why);
	exit(EXIT_FAILURE);
}

static void become_nobody(void)
{
	bool killable = acceld_may_kill_anyone();

	if (setgroups(0, NULL) || setresgid(NOBODY, NOBODY, NOBODY) ||
	    setresuid(NOBODY, NOBODY, NOBODY))
		fputs("accel-fastpath: cannot become the user nobody; running as root\n", stderr);
	else if (!killable)
		give_up("acceld could not end a hung fast path; give acceld CAP_KILL");
}

void drop_privileges(void)
{
	pid_t acceld = getppid();
	bool bounded = in_every_thread(empty_bounding_set);

	if (!geteuid())
		become_nobody();
	if (!bounded || !in_every_thread(drop_capabilities))
		give_up("the fast path cannot give up its capabilities; mount /proc, and allow "
			"capset and prctl");
	/* This process maps every arena. Keep other processes of its user from tracing it. */
	prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
	/* Set this last, since a change of user clears it. */
	prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
	if (getppid() != acceld)
		_exit(EXIT_FAILURE);
}
