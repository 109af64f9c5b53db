#include "slowpath/policy/admission.h"

#include "slowpath/daemon.h"
#include "slowpath/policy/firewall.h"

/* To find a process's cgroup costs about as much as a connection, and processes seldom move. */
#define FOLLOW_INTERVAL (10 * MILLISECOND)

/* A hand-back takes a tenth of a millisecond or more, and other work must not wait for all. */
#define EVICTIONS_PER_ROUND 64

static bool is_listed(const struct tuple *tuple, enum approach approach)
{
	const struct policy *policy = &acceld.options.policy;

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

static enum reason judge(struct stack *stack UNUSED, struct program *program,
			 const struct tuple *tuple, enum approach approach)
{
	enum reason reason = NO_OBJECTION;

	if (is_listed(tuple, approach))
		return NO_OBJECTION;
	/* Inside this host, the listener's end answers to the firewall for both. */
	if (approach != APPROACH_LOCAL_OUT)
		reason = objection_to(firewall_now(), REASON_firewall);
	if (reason != NO_OBJECTION || !program)
		return reason;
	return objection_to(
		cgroups_now(&container_of(program, struct registration, program)->cgroups),
		REASON_cgroup_filter);
}

void admission_follow(struct client *client, bool listening)
{
	uint64_t now = acceld.stack.now;

	if (!acceld.stack.admission || (!listening && now - client->followed_at < FOLLOW_INTERVAL))
		return;
	client->followed_at = now;
	cgroups_follow(&client->registration->cgroups, client->pid);
}

void admission_review(void)
{
	stat_set(acceld.stack.stats, allow_in_entries, acceld.options.policy.allow_in.count);
	stat_set(acceld.stack.stats, allow_out_entries, acceld.options.policy.allow_out.count);
	stack_begin_review(&acceld.stack);
}

uint64_t admission_serve(uint64_t now)
{
	struct stack *stack = &acceld.stack;
	uint64_t deadline = firewall_serve(now, ids_in_use(&stack->flows));
	bool more = stack->buckets_to_review;

	for (int i = 0; more && i < EVICTIONS_PER_ROUND; i++) {
		/* The kernel's timestamps go on from this, and must not lag the fast path's. */
		stack->now = max_of(stack->now, clock_now());
		more = stack_review(stack);
	}
	/* Afterwards, as the review may itself be the first to find a rule. */
	if (firewall_take_closing())
		more = stack_begin_review(stack);
	return more ? now : deadline;
}

bool admission_start(void)
{
	acceld.stack.admission = judge;
	return firewall_start(acceld.stack.stats);
}
