#include "slowpath/policy/admission.h"

/*
 * Before a connect, a process's cgroup is looked up at most this often. A lookup costs about as
 * much as a connection, and processes seldom move.
 */
#define FOLLOW_INTERVAL (10 * MILLISECOND)

/* A hand-back takes 0.1 ms or more, so a review is spread over rounds of the event loop. */
#define EVICTIONS_PER_ROUND 64

bool admission_lists(const struct admission *admission, const struct tuple *tuple,
		     enum approach approach)
{
	const struct policy *policy = admission->policy;

	return approach == APPROACH_IN
		       ? allow_has(&policy->allow_in, tuple->local_port, &tuple->remote)
		       : allow_has(&policy->allow_out, tuple->remote_port, &tuple->remote);
}

static enum reason objection_to(enum filters found, enum reason if_present)
{
	return found == FILTERS_NONE	  ? NO_OBJECTION
	       : found == FILTERS_PRESENT ? if_present
					  : REASON_unknown_rules;
}

enum reason admission_judge(const struct admission *admission, struct cgroups *cgroups,
			    const struct tuple *tuple, enum approach approach)
{
	enum reason reason = NO_OBJECTION;

	if (admission_lists(admission, tuple, approach))
		return NO_OBJECTION;
	/*
	 * For a connection inside this host, the firewall is checked once, at the listener's end.
	 */
	if (approach != APPROACH_LOCAL_OUT)
		reason = objection_to(firewall_now(admission->firewall), REASON_firewall);
	if (reason != NO_OBJECTION || !cgroups)
		return reason;
	return objection_to(cgroups_now(cgroups), REASON_cgroup_filter);
}

void admission_follow(const struct admission *admission, struct cgroups *cgroups, pid_t pid,
		      uint64_t *followed_at, bool listening)
{
	uint64_t now = admission->stack->now;

	if (!admission->stack->admission || (!listening && now - *followed_at < FOLLOW_INTERVAL))
		return;
	*followed_at = now;
	cgroups_follow(cgroups, pid);
}

void admission_review(const struct admission *admission)
{
	stat_set(admission->stack->stats, allow_in_entries, admission->policy->allow_in.count);
	stat_set(admission->stack->stats, allow_out_entries, admission->policy->allow_out.count);
	stack_begin_review(admission->stack);
}

uint64_t admission_serve(const struct admission *admission, uint64_t now)
{
	struct stack *stack = admission->stack;
	uint64_t deadline = firewall_serve(admission->firewall, now, ids_in_use(&stack->flows));
	bool more = stack->buckets_to_review;

	for (int i = 0; more && i < EVICTIONS_PER_ROUND; i++) {
		/*
		 * A rebuilt socket's TCP timestamps continue from stack->now, so that must not lag
		 * the fast path's clock.
		 */
		stack->now = max_of(stack->now, clock_now());
		more = stack_review(stack);
	}
	/* Check this last, since the review may itself be the first to find a rule. */
	if (firewall_rules_appeared(admission->firewall))
		more = stack_begin_review(stack);
	return more ? now : deadline;
}
