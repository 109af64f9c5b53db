/*
 * The program installs a seccomp filter of its own, which was not written with the shim in mind.
 *
 * Copy elision and the write log always end first. Sockets stay accelerated if the filter allows
 * every call in common/abi/shim_calls.h. Otherwise the shim gives them to the kernel while it still
 * can. Unless only direct connections are affected, it also disables itself (disable.c).
 */
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "shim/daemon/pin.h"
#include "shim/elide/elide.h"
#include "shim/persist/persist.h"
#include "shim/process/internal.h"
#include "shim/runtime/memory.h"
#include "shim/runtime/seccomp.h"
#include "shim/socket/direct/tracked.h"

static void before_filter(enum spared spared)
{
	/* Write log and elision: the filter may forbid their calls, or reach their threads. */
	persist_forbid();
	elide_forbid(REFUSED_confined);
	/* Pinning: the filter may forbid the call that would lift the pin later. */
	pin_lift();
	/* Sockets: a hand-back needs system calls, so it cannot wait until one is refused. */
	if (spared == SPARES_FAST_PATH)
		tracked_escape_all(REASON_seccomp, true);
	if (load_relaxed(&shim_is_disabled))
		return;
	if (spared == SPARES_NOTHING)
		disable_shim(REASON_seccomp);
	/* The same goes for leaving an arena that relatives share. */
	separate_for_confinement();
}

void heed_inherited_filter(void)
{
	enum spared spared;

	if (!seccomp_is_inherited())
		return;
	spared = seccomp_spares(NULL);
	atomic_store(&shim_is_disabled, spared == SPARES_NOTHING);
	before_filter(spared);
}

/* Both system calls take the filter as their third argument. */
static long install(long number, const long *arguments, const struct sock_fprog *filter)
{
	return unchecked_sys(number, arguments[0], arguments[1], filter, arguments[3],
			     arguments[4]);
}

/* @filter is NULL for strict mode. */
static long prepare_and_install(long number, const long *arguments, const struct sock_fprog *filter)
{
	const struct call_set stopped = seccomp_calls_stopped_by(filter);
	const enum spared spared = seccomp_spares(&stopped);
	/* A vfork child must leave its parent's state alone, and will soon exec. */
	const bool in_parents_memory = !load_relaxed(&shim_is_disabled) && in_vfork_child();
	struct sock_fprog marked = { 0 };
	long result;

	if (!in_parents_memory) {
		before_filter(spared);
		/* A thread that ran on would escape the filter, and a new one inherits it. */
		keeper_pause();
	} else if (spared == SPARES_NOTHING) {
		cut_off_vfork_child();
	}
	/* The added steps let the shim in a later exec ask whether the filter allows sockets. */
	if (filter && filter->len <= BPF_MAXINSNS - SECCOMP_MARK_STEPS) {
		marked.len = filter->len + SECCOMP_MARK_STEPS;
		marked.filter = scratch_take(marked.len * sizeof(*marked.filter));
	}
	if (marked.filter)
		seccomp_mark(marked.filter, filter, spared);
	if (!in_parents_memory)
		seccomp_forbid(&stopped);
	result = install(number, arguments, marked.filter ? &marked : filter);
	if (result < 0 && !in_parents_memory)
		seccomp_allow_again(&stopped);
	if (!in_parents_memory && spared == SPARES_ALL)
		keeper_resume();
	if (marked.filter)
		scratch_return(marked.filter);
	return result;
}

long process_set_seccomp(long number, const long *arguments)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	const struct sock_fprog *filter = (const struct sock_fprog *)arguments[2];
	bool strict, filtering;

	if (number == SYS_prctl) {
		strict = arguments[1] == SECCOMP_MODE_STRICT;
		filtering = arguments[1] == SECCOMP_MODE_FILTER;
	} else {
		strict = (unsigned)arguments[0] == SECCOMP_SET_MODE_STRICT &&
			 !(unsigned)arguments[1] && !filter;
		filtering = (unsigned)arguments[0] == SECCOMP_SET_MODE_FILTER;
	}
	/* libseccomp and others learn what the kernel supports from calls that must fail. */
	if (!strict && !(filtering && filter && filter->filter && filter->len))
		return install(number, arguments, filter);
	process_start();
	return prepare_and_install(number, arguments, strict ? NULL : filter);
}
