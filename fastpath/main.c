/*
 * accel-fastpath: opens the network device, drops its privileges, and polls until acceld hangs up.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "fastpath/worker/worker.h"

int main(int argc, char **argv)
{
	char devargs[LINK_TEXT_MAX];
	struct port_rings rings;
	struct daemon_shm *shm;
	uint32_t size;

	if (argc == 2 && !strcmp(argv[1], "--version"))
		return puts("accel-fastpath " ACCEL_VERSION) < 0;
	shm = argc == 1 ? link_start(devargs, &rings) : NULL;
	if (!shm) {
		bool help = argc == 2 && !strcmp(argv[1], "--help");

		fputs("accel-fastpath: started by acceld of the same version, not by hand; see "
		      "acceld --help\n",
		      help ? stdout : stderr);
		return help ? EXIT_SUCCESS : EXIT_FAILURE;
	}
	shm_make_resident(shm);
	/* With the default timer slack, a sleep of 20 microseconds would last 70. */
	prctl(PR_SET_TIMERSLACK, 1000, 0, 0, 0);

	size = min_of(workers_limit(shm), rings.count ?: MAX_CORES);
	if (!(rings.count ? rings_open(&fastpath.netdev, &rings, shm)
			  : netdev_open(&fastpath.netdev, devargs, shm, size))) {
		link_report(LINK_FAILED, fastpath.netdev.error);
		return EXIT_FAILURE;
	}
	if (!workers_start(shm, size)) {
		link_report(LINK_FAILED,
			    "the fast path cannot start its threads; raise its limits, "
			    "or lower --max-cores");
		return EXIT_FAILURE;
	}
	if (fastpath.netdev.started)
		drop_privileges();
	stat_set(&shm->fast[0].stats, port_huge_pages, fastpath.netdev.huge_pages);
	stat_set(&shm->fast[0].stats, port_rings, rings.count);
	link_report(LINK_READY, "");
	worker_run(&fastpath.workers[0]);
	workers_stop();
	netdev_close(&fastpath.netdev);
	return EXIT_SUCCESS;
}
