/* Puts features on hold for the length of one call, and resumes them. */
#include "shim/elide/elide.h"
#include "shim/files/limit.h"
#include "shim/persist/persist.h"
#include "shim/process/internal.h"
#include "shim/socket/direct/tracked.h"

void pause_log_and_elision(struct paused *paused)
{
	persist_pause();
	elide_pause();
	keeper_pause();
	paused->log = paused->elision = paused->keeper = true;
}

void process_resume(struct paused paused)
{
	if (paused.limit_pinned)
		limit_unpin();
	if (paused.locks_bequeathed)
		persist_bequeath_locks(false);
	if (paused.holds_nothing)
		for_each_holders(holders_join);
	if (paused.keeper)
		keeper_resume();
	if (paused.elision)
		elide_resume();
	/* The write log counts a pause and a withdrawal separately. */
	if (paused.log)
		persist_resume();
	if (paused.log_withdrawn)
		persist_resume();
}
