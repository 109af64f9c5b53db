/*
 * Decides which connections accel may take. accel bypasses the kernel's packet filters, so where
 * there are any, it takes only the connections that allow-in or allow-out lists.
 */
#ifndef ACCEL_ADMISSION_H
#define ACCEL_ADMISSION_H

#include "slowpath/policy/cgroup.h"
#include "slowpath/policy/firewall.h"
#include "slowpath/policy/policy.h"
#include "slowpath/tcp/stack.h"

struct admission {
	struct stack *stack;
	struct firewall *firewall;
	const struct policy *policy;
};

/* Whether allow-in or allow-out lists the connection. */
bool admission_lists(const struct admission *admission, const struct tuple *tuple,
		     enum approach approach);

/*
 * Says why a connection must be the kernel's, or NO_OBJECTION. @cgroups are those of its program,
 * or NULL for a connection that is open already.
 */
enum reason admission_judge(const struct admission *admission, struct cgroups *cgroups,
			    const struct tuple *tuple, enum approach approach);

/*
 * Adds the cgroup of process @pid to its program's @cgroups. Call it before the process listens or
 * connects. *@followed_at is when that was last done for this process.
 */
void admission_follow(const struct admission *admission, struct cgroups *cgroups, pid_t pid,
		      uint64_t *followed_at, bool listening);

/* Starts a review of the open connections, after allow-in or allow-out has changed. */
void admission_review(const struct admission *admission);

/* Hands back the connections that are no longer admitted. Returns when to call it again. */
uint64_t admission_serve(const struct admission *admission, uint64_t now);

#endif
