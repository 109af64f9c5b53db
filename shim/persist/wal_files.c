/* The covered files of this process, and how each enters and leaves the log. */
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "shim/persist/board.h"
#include "shim/persist/state.h"
#include "shim/runtime/memory.h"
#include "shim/runtime/report.h"

/* Entering and leaving cost three syncs, which so few appends do not earn back. */
#define SHORT_STAY 16u
#define MOST_PENALTY 1024u

struct persistence persistence SPARSE;

static struct slab slab = { sizeof(struct target) };

struct target *target_find(const struct stat *status)
{
	for (struct target *target = persistence.targets; target; target = target->next) {
		if (target->device == status->st_dev && target->inode == status->st_ino)
			return target;
	}
	return NULL;
}

struct target *target_get(const struct stat *status, bool create)
{
	struct target *target;

	process_lock();
	target = target_find(status);
	if (!target && create && (target = slab_take(&slab))) {
		*target = (struct target){ .next = persistence.targets,
					   .device = status->st_dev,
					   .inode = status->st_ino,
					   .number = NOT_IN_LOG };
		persistence.targets = target;
		atomic_store(&persistence.has_targets, true);
	}
	if (target)
		target->refs++;
	process_unlock();
	return target;
}

static bool is_deleted(struct target *target)
{
	struct stat status = { 0 };

	return !sys(SYS_fstat, own_fd(&target->own), &status) && !status.st_nlink;
}

/* One whose digest fails stays, unused, until a later call finds that it can go. */
void target_put(struct target *put)
{
	process_lock();
	put->refs--;
	for (struct target **link = &persistence.targets, *target; (target = *link);) {
		if (target->refs || in_vfork_child() ||
		    (atomic_load(&target->number) != NOT_IN_LOG &&
		     target_leave(target, is_deleted(target) ? 0 : KEEPS_ALL))) {
			link = &target->next;
			continue;
		}
		*link = target->next;
		own_close(&target->own);
		slab_return(&slab, target);
	}
	atomic_store(&persistence.has_targets, persistence.targets != NULL);
	process_unlock();
}

bool file_size_is_limited(void)
{
	struct rlimit limit = { 0 };

	return sys(SYS_prlimit64, 0, RLIMIT_FSIZE, NULL, &limit) || limit.rlim_cur != RLIM_INFINITY;
}

/* The user's rights, or the file's mode, may have changed since @fd was opened. */
static bool could_be_recovered(int fd)
{
	return sys(SYS_faccessat2, fd, "", R_OK | W_OK, AT_EMPTY_PATH | AT_EACCESS) != -EACCES;
}

static bool may_enter(struct target *target)
{
	if (target->to_bypass) {
		target->to_bypass--;
		return false;
	}
	return own_fd(&target->own) >= 0 && !atomic_load(&persistence.failure) &&
	       atomic_load(&persistence.files_in_log) < WLOG_FILES && !file_size_is_limited() &&
	       could_be_recovered(own_fd(&target->own));
}

static void note_entry(struct target *target, unsigned number)
{
	struct listing *listing = &the_board->files[number];
	const struct wlog *log = &persistence.log;

	persistence.by_number[number] = target;
	atomic_fetch_add(&persistence.files_in_log, 1);
	atomic_store(&target->number, (int)number);
	target->appends = 0;
	atomic_store(&listing->wanted, false);
	atomic_store(&listing->device, target->device);
	atomic_store(&listing->inode, target->inode);
	log_at(LOG_INFO, "logging appends to %s",
	       log->view.image->names[number][log->state.files[number].name].path);
}

/* Entering takes several syncs, during which no other process knew that it must ask. */
static bool has_changed_meanwhile(unsigned number)
{
	struct stat status = { 0 };

	return wlog_status(&persistence.log, number, &status) ||
	       (uint64_t)status.st_size != persistence.log.files[number].end;
}

bool target_enter(struct target *target, bool appending)
{
	int number = atomic_load(&target->number);

	if (!atomic_load(&persistence.accepting) || target->holds || target->barred)
		return false;
	if (likely(number != NOT_IN_LOG)) {
		target->barred = atomic_load(&persistence.log.files[number].disturbed);
		return !target->barred && persistence.log.files[number].appending == appending;
	}
	if (!may_enter(target))
		return false;
	digest_lock();
	number = wlog_enter(&persistence.log, &target->own.file.fd, appending);
	if (number >= 0)
		note_entry(target, (unsigned)number);
	digest_unlock();
	/* If that was an earlier write's failure, the program's own sync must meet it too. */
	target->barred = number < 0 && number != -EMFILE;
	if (target->barred)
		log_at(LOG_ERROR, "not logging appends to a file: %s", strerrordesc_np(-number));
	if (number >= 0)
		target->barred = has_changed_meanwhile((unsigned)number);
	return number >= 0 && !target->barred;
}

void target_hold(struct target *target)
{
	mutex_lock(&persistence.append_lock);
	target->holds++;
	mutex_unlock(&persistence.append_lock);
}

void target_bar(struct target *target)
{
	mutex_lock(&persistence.append_lock);
	target->barred = true;
	mutex_unlock(&persistence.append_lock);
}

static uint64_t last_record(int number)
{
	return number == NOT_IN_LOG ? 0 : atomic_load(&persistence.log.files[number].last);
}

int target_look(struct target *target)
{
	return digest_show(last_record(atomic_load(&target->number)))
		       ?: visit_if_listed(target, USE_LOOK);
}

int target_digest(struct target *target)
{
	return digest_commit(last_record(atomic_load(&target->number)));
}

/* With both locks. A truncation must work on a full disk: it is the way out. */
static bool needs_no_records(int number, off_t kept)
{
	return (uint64_t)kept <= persistence.log.state.files[number].size;
}

/* With the append lock. @error is that of the digest, if it has not reached the last record. */
static int remove_from_log(struct target *target, int error, off_t kept)
{
	int number = atomic_load(&target->number);
	bool digested;

	if (number == NOT_IN_LOG)
		return 0;
	digest_lock();
	digested = last_record(number) <= atomic_load(&persistence.log.tail);
	if (digested || needs_no_records(number, kept)) {
		/* No later write is to be told of a failure that concerns nothing any more. */
		if (!digested || atomic_load(&persistence.files_in_log) == 1)
			atomic_store(&persistence.unreported, 0);
		/* If that fails, recovery finds nothing for it, or finds it changed. */
		wlog_leave(&persistence.log, (unsigned)number);
		atomic_store(&the_board->files[number].inode, 0);
		atomic_store(&target->number, NOT_IN_LOG);
		atomic_fetch_sub(&persistence.files_in_log, 1);
		persistence.by_number[number] = NULL;
		target->penalty = target->appends >= SHORT_STAY
					  ? 0
					  : min_of(2 * target->penalty + 1, MOST_PENALTY);
		target->to_bypass = target->penalty / 2;
		error = 0;
	} else {
		error = error ?: -EIO;
	}
	digest_unlock();
	return error;
}

int target_leave(struct target *target, off_t kept)
{
	int error;

	if (atomic_load(&target->number) == NOT_IN_LOG)
		return 0;
	/* Without the append lock, so that other files' appends go on. */
	error = target_digest(target);
	mutex_lock(&persistence.append_lock);
	error = remove_from_log(target, error ?: target_digest(target), kept);
	mutex_unlock(&persistence.append_lock);
	return error;
}

void target_expel(unsigned number)
{
	struct target *target;

	mutex_lock(&persistence.append_lock);
	target = persistence.by_number[number];
	if (target) {
		target->barred = true;
		remove_from_log(target, target_digest(target), KEEPS_ALL);
	}
	mutex_unlock(&persistence.append_lock);
}

int targets_leave_all(void)
{
	int error = digest_commit(atomic_load(&persistence.log.head)), left = 0;

	mutex_lock(&persistence.append_lock);
	for (unsigned number = 0; number < WLOG_FILES; number++) {
		struct target *target = persistence.by_number[number];

		if (target)
			left = remove_from_log(target, error, is_deleted(target) ? 0 : KEEPS_ALL)
				       ?: left;
	}
	mutex_unlock(&persistence.append_lock);
	return left;
}
