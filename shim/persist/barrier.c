/* Makes a covered file ready for a call that the kernel will serve. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "shim/persist/state.h"

static void release_hold(struct target *target)
{
	mutex_lock(&persistence.append_lock);
	target->holds--;
	mutex_unlock(&persistence.append_lock);
}

/* Takes over the reference on @target. */
static int make_ready(struct gate *gate, struct target *target, enum use use, off_t kept)
{
	int error;

	if (use == USE_CHANGE)
		target_hold(target);
	else if (use == USE_MAP)
		target_bar(target);
	error = use == USE_LOOK ? target_look(target) : target_leave(target, kept) ?: visit_if_listed(target, use);
	*gate = (struct gate){ target, use };
	if (error || use != USE_CHANGE)
		gate_close(gate);
	return error;
}

int persist_look(int fd)
{
	struct opening *opening = opening_enter(fd);
	int error = opening ? target_look(opening->target) : 0;

	opening_leave(opening);
	return error;
}

int gate_open(struct gate *gate, int fd, enum use use, off_t kept)
{
	struct opening *opening = opening_enter(fd);
	int error = 0;

	gate->target = NULL;
	if (opening) {
		atomic_fetch_add(&opening->target->refs, 1);
		/* A truncation that the kernel will refuse must cost no record. */
		error = make_ready(gate, opening->target, use,
				   is_writable(atomic_load(&opening->flags)) ? kept : KEEPS_ALL);
	}
	opening_leave(opening);
	return error;
}

/* A file that a crash has left short, or that another process has in its log. */
static int visit_path(int directory, const char *path, int flags, const struct stat *status,
		      enum use use)
{
	int fd = (int)sys(SYS_openat, directory, path,
			  O_PATH | O_CLOEXEC | (flags & AT_SYMLINK_NOFOLLOW ? O_NOFOLLOW : 0));
	bool covered = fd >= 0 && name_is_covered(fd, path);

	if (fd >= 0)
		sys(SYS_close, fd);
	return covered ? visit_for(status, use) : 0;
}

int gate_open_path(struct gate *gate, int directory, const char *path, int flags, enum use use,
		   off_t kept)
{
	struct stat status = { 0 };
	struct target *target;
	bool visiting;
	int error = 0;

	gate->target = NULL;
	if (!persist_is_set_up())
		return 0;
	if (flags & AT_EMPTY_PATH && (!path || !*path))
		return gate_open(gate, directory, use, kept);
	visiting = !is_owner() && visit_is_needed();
	if ((!visiting && !atomic_load(&persistence.has_targets)) ||
	    sys(SYS_newfstatat, directory, path, &status, flags & AT_SYMLINK_NOFOLLOW) ||
	    !S_ISREG(status.st_mode))
		return 0;
	call_enter();
	if (visiting)
		error = visit_path(directory, path, flags, &status, use);
	target = error ? NULL : target_get(&status, false);
	if (target && use == USE_CHANGE && kept != KEEPS_ALL &&
	    sys(SYS_faccessat2, directory, path, W_OK, AT_EACCESS))
		kept = KEEPS_ALL;
	if (target)
		error = make_ready(gate, target, use, kept);
	call_leave();
	return error;
}

/* Recovery could not find the file by a name that it has in another directory. */
int gate_open_unlink(struct gate *gate, int directory, const char *path)
{
	struct stat status = { 0 };

	gate->target = NULL;
	if (persist_is_set_up() &&
	    !sys(SYS_newfstatat, directory, path, &status, AT_SYMLINK_NOFOLLOW) &&
	    status.st_nlink > 1)
		gate_open_path(gate, directory, path, AT_SYMLINK_NOFOLLOW, USE_CHANGE, KEEPS_ALL);
	return 0;
}

void gate_close(struct gate *gate)
{
	if (likely(!gate->target))
		return;
	call_enter();
	if (gate->use == USE_CHANGE)
		release_hold(gate->target);
	target_put(gate->target);
	gate->target = NULL;
	call_leave();
}

/* The log knows a file by its path, which a directory's new name changes too. */
static bool is_directory(int directory, const char *path)
{
	struct stat status = { 0 };

	return !sys(SYS_newfstatat, directory, path, &status, AT_SYMLINK_NOFOLLOW) &&
	       S_ISDIR(status.st_mode);
}

int persist_rename(int from_directory, const char *from, int to_directory, const char *to,
		   unsigned flags)
{
	struct gate source, replaced;
	bool paused = is_directory(from_directory, from) ||
		      (flags & RENAME_EXCHANGE && is_directory(to_directory, to));
	int result;

	if (paused)
		persist_pause();
	result = gate_open_path(&source, from_directory, from, AT_SYMLINK_NOFOLLOW, USE_CHANGE,
				KEEPS_ALL)
			 ?: gate_open_path(&replaced, to_directory, to, AT_SYMLINK_NOFOLLOW,
					   USE_CHANGE, KEEPS_ALL);
	if (!result) {
		result = (int)sys(SYS_renameat2, from_directory, from, to_directory, to, flags);
		gate_close(&replaced);
	}
	gate_close(&source);
	if (paused)
		persist_resume();
	return result;
}
