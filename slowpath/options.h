/* acceld's settings, from the command line and the configuration file. */
#ifndef ACCEL_OPTIONS_H
#define ACCEL_OPTIONS_H

#include <net/if.h>
#include <sched.h>
#include <sys/un.h>

#include "common/daemons/shm.h"
#include "slowpath/cc/cc.h"
#include "slowpath/policy/policy.h"
#include "slowpath/supervisor/scaling.h"

#define DEVARGS_MAX 400

struct options {
	uint32_t interface_count;
	char interfaces[MAX_INTERFACES][IFNAMSIZ];
	bool steers_by_xdp;
	char port[DEVARGS_MAX];
	char tap[IFNAMSIZ];
	bool has_cpus;
	cpu_set_t cpus;
	struct scaling_policy scaling;
	const struct cc_algorithm *cc;
	char socket[sizeof(((struct sockaddr_un *)0)->sun_path)];
	gid_t group; /* or -1 */
	uint64_t time_wait;
	struct policy policy;

	/* For a reload, which applies the same command line again. */
	int argc;
	char **argv;
	bool has_file; /* whether the configuration file existed */
};

enum options_result {
	OPTIONS_RUN,
	OPTIONS_DONE,
	OPTIONS_BAD
};

/* Prints the help, the version, the result of --check or any error. @argv must outlive @options. */
enum options_result options_parse(struct options *options, int argc, char **argv);

struct setting_names {
	char text[256];
};

/*
 * Reads the file again, under the same flags. In @fresh, a setting that only a restart can change
 * keeps its @running value, and is named in @waiting if it differed. Logs any error.
 */
bool options_reread(struct options *fresh, const struct options *running,
		    struct setting_names *waiting);

#endif
