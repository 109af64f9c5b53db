/* The process changes its credentials, namespaces or resource limits. */
#include "shim/daemon/session.h"
#include "shim/daemon/ticket.h"
#include "shim/elide/elide.h"
#include "shim/persist/persist.h"
#include "shim/process/descriptors.h"
#include "shim/process/internal.h"
#include "shim/runtime/probe.h"
#include "shim/socket/direct/tracked.h"

static const struct {
	bool hides_daemon; /* acceld's control socket may be out of reach afterwards */
	bool is_for_good;  /* the process may give up rights that it cannot get back */
	bool separates;	   /* its relatives may rely on the change, to be safe from it */
} effects[] = {
	[CONFINE_GROUPS] = { 0 },
	[CONFINE_EFFECTIVE_USER] = { .hides_daemon = true },
	[CONFINE_USER] = { .hides_daemon = true, .is_for_good = true, .separates = true },
	[CONFINE_ROOT_DIRECTORY] = { .hides_daemon = true, .is_for_good = true, .separates = true },
	[CONFINE_RIGHTS] = { .is_for_good = true, .separates = true },
	[CONFINE_NAMESPACES] = { .is_for_good = true, .separates = true },
	[CONFINE_NOTHING] = { .is_for_good = true },
};

static bool read_users(uid_t users[3])
{
	return !sys(SYS_getresuid, &users[0], &users[1], &users[2]);
}

/* Whether the process can no longer become one of the users that it could @before. */
static bool has_lost_a_user(const uid_t before[3])
{
	uid_t now[3];

	if (!read_users(now))
		return true;
	for (int i = 0; i < 3; i++) {
		if (before[i] != now[0] && before[i] != now[1] && before[i] != now[2])
			return true;
	}
	return false;
}

struct confining process_before_confinement(enum confinement change)
{
	struct confining confining = { .change = change };

	if (change == CONFINE_USER && !load_relaxed(&shim_is_disabled))
		read_users(confining.users);
	/* Sockets: a server may open its first socket only afterwards, so keep a way to acceld. */
	if (effects[change].hides_daemon && process_wants_sockets()) {
		session_attach();
		ticket_fetch();
	}
	/*
	 * Write log: the next recovery would still have the old rights, and writes whatever the log
	 * tells it to. So the process must not keep its access to the log.
	 */
	if (effects[change].is_for_good)
		confining.paused.log_withdrawn = persist_withdraw();
	/*
	 * Write log and elision: their threads would keep the old credentials, or make the call
	 * fail, as unshare(CLONE_NEWUSER) does in a process with threads.
	 */
	pause_log_and_elision(&confining.paused);
	return confining;
}

void process_after_confinement(const struct confining *confining, bool succeeded)
{
	enum confinement change = confining->change;
	int saved = errno;

	if (succeeded && (effects[change].hides_daemon || effects[change].separates) &&
	    !load_relaxed(&shim_is_disabled) && !in_vfork_child()) {
		store_relaxed(&session.is_confined, true);
		if (effects[change].separates &&
		    (change != CONFINE_USER || has_lost_a_user(confining->users))) {
			tracked_after_confinement();
			separate_for_confinement();
		}
	}
	process_resume(confining->paused);
	errno = saved;
}

struct paused process_before_unsharing_descriptors(void)
{
	/* Write log: its thread would be left with the old descriptors, and keep them open. */
	persist_pause();
	/* Direct connections: so would the keeper. */
	keeper_pause();
	return (struct paused){ .log = true, .keeper = true };
}

/* Whether a @limit on processes leaves no room for another thread. */
static bool forbids_threads(const struct rlimit *limit)
{
	return limit && process_wants_sockets() && probe_can_read(limit, sizeof(*limit)) &&
	       limit->rlim_cur <= 1;
}

struct limit_change process_before_limit(pid_t pid, int resource, const struct rlimit *limit)
{
	struct limit_change change = { 0 };

	/* Write log: records that were accepted under the old limit must reach their files. */
	if (limit && resource == RLIMIT_FSIZE)
		change.paused.log_withdrawn = persist_withdraw();
	/* Sockets: the shim raises this limit for moments, and has descriptors beyond it. */
	if (resource == RLIMIT_NOFILE)
		change.locks_descriptor_limit = fd_before_limit(pid, limit);
	/* Direct connections: haproxy, for one, hardens itself like this before it serves. */
	if (resource == RLIMIT_NPROC && (!pid || pid == table_owner) && forbids_threads(limit))
		keeper_before_last_thread();
	change.sets_memory_limit = limit && (resource == RLIMIT_AS || resource == RLIMIT_DATA);
	return change;
}

void process_after_limit(struct limit_change change)
{
	if (change.locks_descriptor_limit)
		fd_after_limit();
	process_resume(change.paused);
	/* Elision: its extents count against the limit, and must not use up the program's room. */
	if (change.sets_memory_limit)
		elide_heed_limits();
}
