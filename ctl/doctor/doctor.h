/* accelctl doctor: what stands between a host, or a unit of systemd, and acceleration. */
#ifndef ACCEL_DOCTOR_H
#define ACCEL_DOCTOR_H

#include <sys/types.h>

#include "common/base/sysfs.h"

#define CONFIG_FILE "/etc/accel/accel.conf"
#define LIST_THE_PORT "add \"allow-in = PORT from NETWORK\" to " CONFIG_FILE ", and reload accel"

enum severity {
	NOTE,	 /* some traffic may stay with the kernel */
	BLOCKER, /* none is accelerated, or the program would be harmed */
};

/*
 * `problem` may quote text from outside, such as a unit's settings. `advice` may be pasted into a
 * shell, so such text gets there only through plain_word().
 */
struct diagnosis {
	const char *kind;
	enum severity severity;
	char problem[1024], advice[1024];
};

struct doctor {
	const char *socket;
	struct path shim;
	pid_t daemon; /* 0 if it does not answer, or is in another pid namespace */
	bool serves, has_fast_path, has_allow_list;
	struct diagnosis *findings;
	size_t count;
};

/* diagnose() adds a finding. The caller must then give its advice with prescribe(). */
void diagnose(struct doctor *doctor, enum severity severity, const char *kind, const char *format,
	      ...) PRINTF(4, 5);
void prescribe(struct doctor *doctor, const char *format, ...) PRINTF(2, 3);

/* @text if a shell would take it as it stands, and otherwise @placeholder. */
const char *plain_word(const char *text, const char *placeholder);

void examine_host(struct doctor *doctor);
/* Call it after examine_host(). Logs an error and returns false if there is no such unit. */
bool examine_unit(struct doctor *doctor, const char *name);

/* Whether @process is known to be in another network namespace than acceld. */
bool is_apart_from_daemon(const struct doctor *doctor, pid_t process);

#endif
