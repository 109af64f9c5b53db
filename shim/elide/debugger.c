/*
 * ptrace() and /proc/PID/mem do not wait for the userfaultfd. They fail at a lazy page, and at an
 * untouched one in a registered mapping. So elision keeps clear of them where it can know.
 */
#include <string.h>

#include "shim/elide/elide.h"
#include "shim/elide/lifecycle.h"
#include "shim/elide/procfs.h"
#include "shim/runtime/call.h"
#include "shim/runtime/settings.h"

enum refusal debugger_check(void)
{
	return settings.elide != ELIDE_FORCE && procfs_status("TracerPid:") > 0 ? REFUSED_confined
										: REFUSED_NOTHING;
}

/*
 * Ends elision if @path may be a `mem` file in /proc, of this or another process. The path may be
 * relative to a directory there.
 */
void elide_note_open(const char *path)
{
	const char *slash = strrchr(path, '/');

	if (unlikely(slash ? !strcmp(slash, "/mem") && (*path != '/' || strstr(path, "/proc/"))
			   : !strcmp(path, "mem")))
		elide_forbid(REFUSED_confined);
}

/*
 * For a debugger to call. Returns 0, and does nothing, if the thread holds one of the shim's locks.
 */
int accel_stop_eliding(void);

EXPORT int accel_stop_eliding(void)
{
	if (self.has_index || self.lock_depth)
		return 0;
	elide_forbid(REFUSED_confined);
	return 1;
}
