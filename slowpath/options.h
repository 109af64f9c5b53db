/* acceld's settings, from the command line and the configuration file. */
#ifndef ACCEL_OPTIONS_H
#define ACCEL_OPTIONS_H

#include <net/if.h>
#include <sched.h>
#include <sys/un.h>

#include "slowpath/cc/cc.h"
#include "slowpath/scaling.h"

#define DEVARGS_MAX 400
#define USERFAULTFD_USERS_MAX 64

struct options {
	char interface[IFNAMSIZ];
	char port[DEVARGS_MAX];
	char tap[IFNAMSIZ];
	bool has_cpus;
	cpu_set_t cpus;
	struct scaling_policy scaling;
	const struct cc_algorithm *cc;
	char socket[sizeof(((struct sockaddr_un *)0)->sun_path)];
	gid_t group; /* or -1 */
	uint64_t time_wait;
	uid_t userfaultfd_users[USERFAULTFD_USERS_MAX];
	uint32_t userfaultfd_user_count;
};

enum options_result {
	OPTIONS_RUN,
	OPTIONS_DONE,
	OPTIONS_BAD
};

/* Prints the help, the version or the error itself. */
enum options_result options_parse(struct options *options, int argc, char **argv);

#endif
