/* The fast path parses every packet, so once the port is open it keeps no privilege. */
#include <dirent.h>
#include <grp.h>
#include <linux/capability.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/message.h"
#include "fastpath/worker.h"

#define THREAD_PATIENCE (10 * SECOND)
#define NOBODY 65534

static sem_t thread_done;

static void drop_capabilities(int signal UNUSED)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { { 0 } };

	sys(SYS_capset, &header, none);
	sys(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	sem_post(&thread_done);
}

/* Capabilities belong to a thread, which alone can give them up, and DPDK has started its own. */
static bool drop_capabilities_of_all_threads(void)
{
	const struct sigaction action = { .sa_handler = drop_capabilities, .sa_flags = SA_RESTART };
	const struct timespec deadline = to_timespec(clock_now() + THREAD_PATIENCE);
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
	return done;
}

void drop_privileges(void)
{
	if (!geteuid() && (setgroups(0, NULL) || setresgid(NOBODY, NOBODY, NOBODY) ||
			   setresuid(NOBODY, NOBODY, NOBODY)))
		fputs("accel-fastpath: cannot become the user nobody; running as root\n", stderr);
	if (drop_capabilities_of_all_threads())
		return;
	link_report(LINK_FAILED, "the fast path cannot give up its capabilities; mount /proc");
	exit(EXIT_FAILURE);
}
