#include "shim/socket/wait/idle.h"

#include <sys/single_threaded.h>

#include "shim/runtime/mutex.h"
#include "shim/socket/wait/ready_set.h"

/*
 * A thread is idle after waiting this long. It is a little less than the longest sleep, so that one
 * such sleep is enough.
 */
#define IDLE_AFTER (SESSION_CHECK_INTERVAL / 8 * 7)

/* How long idle_evict() waits for a thread that does not run. */
#define EVICTION_TIMEOUT SECOND
/* Microseconds between its looks. */
#define EVICTION_NAP 100

/* Over the lists, and the leaders and followers of all files. It is taken after any other. */
static struct mutex lock;
static struct waiter *idlers; /* newest first, and without the followers */
static struct waiter *_Atomic monitor;
static _Atomic bool monitor_wanted;
static _Atomic uint32_t fd_epoch = 1;

static _Thread_local bool last_wait_was_long;

static void list_add(struct waiter **list, struct waiter *waiter)
{
	waiter->next = *list;
	waiter->link = list;
	if (waiter->next)
		waiter->next->link = &waiter->next;
	*list = waiter;
}

static void list_remove(struct waiter *waiter)
{
	*waiter->link = waiter->next;
	if (waiter->next)
		waiter->next->link = waiter->link;
	waiter->link = NULL;
}

static _Atomic uint32_t *armed_word(const struct waiter *waiter)
{
	return waiter->ready_set ? &ready_set_at(waiter->ready_set)->sleep
				 : &session.arena->endpoints[waiter->endpoint].sleepers;
}

static void wake(struct waiter *waiter)
{
	if (waiter->ready_set)
		atomic_store(armed_word(waiter), READY_SET_AWAKE);
	else
		atomic_fetch_add(armed_word(waiter), 2 * ENDPOINT_ARMED);
	ready_set_wake(waiter->ready_set ?: waiter->endpoint, waiter->how);
}

bool idle_has_begun(struct waiter *waiter, uint64_t now)
{
	if (__libc_single_threaded)
		return false;
	waiter->since = waiter->since ?: now;
	return last_wait_was_long || now - waiter->since >= IDLE_AFTER;
}

bool idle_follows(struct waiter *waiter, struct file *file, uint64_t now)
{
	if (!waiter->file && !__libc_single_threaded) {
		waiter->since = waiter->since ?: now;
		mutex_lock(&lock, RANK_IDLE_THREADS);
		waiter->file = file;
		if (file->leader) {
			store_relaxed(&waiter->follows, true);
			list_add(&file->leader->followers, waiter);
		} else {
			file->leader = waiter;
		}
		mutex_unlock(&lock);
	}
	return load_acquire(&waiter->follows);
}

static void pass_lead_on(struct file *file)
{
	struct waiter *heir = file->leader = file->leader->followers;

	if (!heir)
		return;
	heir->link = NULL;
	heir->followers = heir->next;
	if (heir->followers)
		heir->followers->link = &heir->followers;
	store_release(&heir->follows, false);
	sys(SYS_futex, &heir->follows, FUTEX_WAKE, 1);
}

/*
 * Wakes the idle threads that are disarmed but may still sleep. A waker first disarms the sleeper
 * and then wakes it, and may have been killed in between.
 */
static void repeat_lost_wakes(const struct waiter *own, uint64_t now)
{
	static uint64_t due;

	if (now < due)
		return;
	due = now + IDLE_AFTER;
	for (struct waiter *waiter = idlers; waiter; waiter = waiter->next) {
		if (waiter != own &&
		    load_relaxed(armed_word(waiter)) != load_relaxed(&waiter->armed))
			wake(waiter);
	}
}

uint64_t idle_longest_sleep(struct waiter *waiter, uint64_t now)
{
	bool monitors;

	if (!idle_has_begun(waiter, now))
		return SESSION_CHECK_INTERVAL;
	mutex_lock(&lock, RANK_IDLE_THREADS);
	if (!waiter->link)
		list_add(&idlers, waiter);
	if (!load_relaxed(&monitor)) {
		store_relaxed(&monitor, waiter);
		store_relaxed(&monitor_wanted, false);
	}
	monitors = load_relaxed(&monitor) == waiter;
	if (monitors)
		repeat_lost_wakes(waiter, now);
	mutex_unlock(&lock);
	return monitors ? SESSION_CHECK_INTERVAL : NEVER;
}

/*
 * If there is no monitor, wakes the newest idle thread to be it. That is likely to stay idle
 * longest.
 */
static void find_monitor(void)
{
	atomic_store(&monitor_wanted, !load_relaxed(&monitor) && idlers);
	if (load_relaxed(&monitor_wanted))
		wake(idlers);
}

void idle_leave(struct waiter *waiter, uint64_t now)
{
	last_wait_was_long = now - waiter->since >= IDLE_AFTER;
	/*
	 * No lock is needed here: only this thread sets `file`, and other threads change `link`
	 * only for a follower.
	 */
	if (!waiter->file && !waiter->link)
		return;
	mutex_lock(&lock, RANK_IDLE_THREADS);
	if (waiter->link)
		list_remove(waiter);
	if (waiter->file && waiter->file->leader == waiter)
		pass_lead_on(waiter->file);
	if (load_relaxed(&monitor) == waiter)
		store_relaxed(&monitor, NULL);
	find_monitor();
	mutex_unlock(&lock);
}

void idle_keep_monitor(void)
{
	if (likely(!atomic_load(&monitor_wanted)))
		return;
	mutex_lock(&lock, RANK_IDLE_THREADS);
	find_monitor();
	mutex_unlock(&lock);
}

void idle_reads_fds(struct waiter *waiter)
{
	atomic_store(&waiter->fd_epoch, atomic_load(&fd_epoch));
}

void idle_evict(void)
{
	const struct timespec nap = to_timespec(EVICTION_NAP);
	const uint32_t epoch = atomic_fetch_add(&fd_epoch, 2) + 2;
	const uint64_t deadline = clock_now() + EVICTION_TIMEOUT;

	for (;;) {
		bool any = false;

		mutex_lock(&lock, RANK_IDLE_THREADS);
		for (struct waiter *waiter = idlers; waiter; waiter = waiter->next) {
			uint32_t theirs = atomic_load(&waiter->fd_epoch);

			if (theirs && seq_before(theirs, epoch)) {
				wake(waiter);
				any = true;
			}
		}
		mutex_unlock(&lock);
		if (!any || clock_now() >= deadline)
			return;
		sys(SYS_nanosleep, &nap, NULL);
	}
}

void idle_after_fork_in_child(void)
{
	store_relaxed(&lock.state, MUTEX_FREE);
	idlers = NULL;
	store_relaxed(&monitor, NULL);
	store_relaxed(&monitor_wanted, false);
	for_each_fd(fd, file, FILE_EPOLL | FILE_LISTENER)
		file->leader = NULL;
}
