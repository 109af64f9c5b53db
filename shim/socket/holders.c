#include "shim/socket/holders.h"

#include "shim/files/table.h"

/* This process is in a new PID namespace, so its process ids mean nothing to its forebears. */
static bool has_other_pids;

static bool has_ended(pid_t pid)
{
	return sys(SYS_tgkill, pid, pid, 0) == -ESRCH;
}

static bool replace(_Atomic pid_t *place, pid_t before, pid_t after)
{
	return atomic_compare_exchange_strong(place, &before, after);
}

void holders_add(struct holders *holders)
{
	atomic_fetch_add(&holders->unnamed, 1);
}

static bool find_place(struct holders *holders)
{
	_Atomic pid_t *const end = holders->pids + ARRAY_SIZE(holders->pids);

	for (_Atomic pid_t *place = holders->pids; place < end; place++) {
		if (load_relaxed(place) == table_owner || replace(place, 0, table_owner))
			return true;
	}
	for (_Atomic pid_t *place = holders->pids; place < end; place++) {
		pid_t pid = load_relaxed(place);

		if (has_ended(pid) && replace(place, pid, table_owner))
			return true;
	}
	return false;
}

void holders_name_self(struct holders *holders)
{
	if (!has_other_pids && find_place(holders))
		atomic_fetch_sub(&holders->unnamed, 1);
}

void holders_leave(struct holders *holders)
{
	for (size_t i = 0; !has_other_pids && i < ARRAY_SIZE(holders->pids); i++)
		replace(&holders->pids[i], table_owner, 0);
}

bool holders_is_alone(struct holders *holders)
{
	if (!holders)
		return true;
	/*
	 * Another holder may fork and leave during the scan. Its child is then either unnamed
	 * still, or is found by the second scan, which must meet no other process at all.
	 */
	for (int scan = 0; scan < 2; scan++) {
		for (size_t i = 0; i < ARRAY_SIZE(holders->pids); i++) {
			pid_t pid = atomic_load(&holders->pids[i]);

			if (!pid || pid == table_owner)
				continue;
			if (scan || !has_ended(pid))
				return false;
			replace(&holders->pids[i], pid, 0);
		}
		if (atomic_load(&holders->unnamed))
			return false;
	}
	return true;
}

void holders_after_fork_in_child(void)
{
	has_other_pids |= !sys(SYS_getppid);
}
