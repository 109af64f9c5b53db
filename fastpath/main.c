/* accel-fastpath: opens the port, gives up its privileges, and polls until acceld hangs up. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "fastpath/worker/worker.h"

int main(int argc, char **argv)
{
	char devargs[LINK_TEXT_MAX];
	struct core *core;
	uint32_t size;

	if (argc == 2 && !strcmp(argv[1], "--version"))
		return puts("accel-fastpath " ACCEL_VERSION) < 0;
	core = argc == 1 ? link_start(devargs) : NULL;
	if (!core) {
		bool help = argc == 2 && !strcmp(argv[1], "--help");

		fputs("accel-fastpath: started by acceld of the same version, not by hand; see "
		      "acceld --help\n",
		      help ? stdout : stderr);
		return help ? EXIT_SUCCESS : EXIT_FAILURE;
	}
	core_make_resident(core);
	/* Naps of 20 microseconds would otherwise last 70. */
	prctl(PR_SET_TIMERSLACK, 1000, 0, 0, 0);

	size = team_size(core);
	team.has_port = devargs[0];
	if (team.has_port && !port_open(&team.port, devargs, core, size)) {
		link_report(LINK_FAILED, team.port.error);
		return EXIT_FAILURE;
	}
	if (!team_start(core, size)) {
		link_report(LINK_FAILED,
			    "the fast path cannot start its threads; raise its limits, "
			    "or lower --max-cores");
		return EXIT_FAILURE;
	}
	if (!team.has_port || team.port.started)
		drop_privileges();
	stat_set(&core->fast[0].stats, port_huge_pages, team.port.huge_pages);
	link_report(LINK_READY, "");
	worker_run(&team.workers[0]);
	team_stop();
	if (team.has_port)
		port_close(&team.port);
	return EXIT_SUCCESS;
}
