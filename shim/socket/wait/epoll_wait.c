/* epoll_wait() over both halves of a set. Under load it makes no system call per request. */
#include <pthread.h>

#include "shim/socket/readiness.h"
#include "shim/socket/wait/epoll.h"
#include "shim/socket/wait/ready_list.h"
#include "shim/socket/wait/sleep.h"

/* For this many microseconds after the kernel's half had an event, every wait asks it. */
#define KERNEL_FAVOUR 500

/* How often a wait rescans a ready list that holds a socket which this process cannot map. */
#define UNMAPPED_INTERVAL (10 * MILLISECOND)

#define MOST_EVENTS ((int)(INT_MAX / sizeof(struct epoll_event)))

struct epoll_call {
	struct sleep sleep;
	struct spin spin;
	struct epoll_set *set;
	uint32_t ready_set; /* 0 if the set is not promoted, and only has direct connections */
	struct epoll_event *events;
	int room;
	int older; /* how many of the kernel's events came before accel's first, if that is known */
	struct scan_notes notes; /* of the last scan */
	/* The last scan found events in accel's half. */
	bool from_accel;
	bool counted; /* this thread is counted in the ready set's `sleepers` */
};

static bool kernel_is_due(const struct epoll_call *call)
{
	struct epoll_set *set = call->set;

	return call->spin.now - load_relaxed(&set->kernel_asked_at) >= KERNEL_INTERVAL ||
	       call->spin.now - load_relaxed(&set->kernel_answered_at) < KERNEL_FAVOUR ||
	       load_relaxed(&kernel_activity) != load_relaxed(&set->activity_seen) ||
	       (call->ready_set && load_relaxed(&ready_set_state(call->ready_set)->nested));
}

static int ask_kernel(struct epoll_call *call)
{
	struct epoll_set *set = call->set;
	int count, kept = 0;

	if (session.arena)
		sockets_check_session(call->spin.now);
	store_relaxed(&set->activity_seen, load_relaxed(&kernel_activity));
	store_relaxed(&set->kernel_asked_at, call->spin.now);
	epoll_refresh_members();
	if (call->ready_set && unlikely(load_relaxed(&ready_set_state(call->ready_set)->escaped)) &&
	    load_relaxed(&set->kernel_reason) == NO_REASON)
		epoll_escape(load_relaxed(&set->file.fd), REASON_passed);
	/* Try again if the array was full of the shim's own entries, such as the doorbell's. */
	for (int tries = 0; tries < 2 && !kept; tries++) {
		count = (int)sys(SYS_epoll_pwait, file_kernel_fd(&set->file), call->events,
				 call->room, 0);
		if (count <= 0)
			return count;
		poll_list_note_kernel_events(&set->poll_list);
		if (count > 1 || call->events[0].data.u64 != make_tag(0, 0))
			store_relaxed(&set->kernel_answered_at, call->spin.now);
		call->older = count;
		kept = epoll_absorb_tags(call->ready_set, call->events, count, &call->older);
		if (count < call->room)
			break;
	}
	return kept;
}

static void reverse(struct epoll_event *events, int from, int to)
{
	for (; from < --to; from++) {
		struct epoll_event first = events[from];

		events[from] = events[to];
		events[to] = first;
	}
}

/*
 * Puts the events in their order of arrival. The array holds @count events of the kernel and then
 * @more of accel's. The doorbell's place among the kernel's shows when accel's first came, so
 * accel's are rotated to that place.
 */
static void merge(const struct epoll_call *call, int count, int more)
{
	if (likely(call->older >= count || !more))
		return;
	reverse(call->events, call->older, count);
	reverse(call->events, count, count + more);
	reverse(call->events, call->older, count + more);
}

/* Gathers events from both halves without waiting. Returns how many, or a negative errno. */
static int collect_from_halves(struct epoll_call *call, bool must_ask_kernel)
{
	struct epoll_set *set = call->set;
	int count = 0, more;

	if (!call->ready_set)
		return must_ask_kernel || kernel_is_due(call) ? ask_kernel(call) : 0;
	call->notes.followed_hand_back = false;
	/* Last time the kernel's events filled the array, so accel's half goes first now. */
	if (unlikely(load_relaxed(&set->accel_goes_first))) {
		store_relaxed(&set->accel_goes_first, false);
		count = epoll_scan(call->ready_set, call->events, call->room, &call->notes);
		if (count)
			return count;
	}
	do {
		if (must_ask_kernel || call->notes.followed_hand_back || kernel_is_due(call))
			count = ask_kernel(call);
		if (count < 0)
			return count;
		if (count == call->room) {
			store_relaxed(&set->accel_goes_first, true);
			break;
		}
		more = epoll_scan(call->ready_set, call->events + count, call->room - count,
				  &call->notes);
		call->from_accel = more;
		merge(call, count, more);
		count += more;
	} while (!count && call->notes.followed_hand_back);
	return count;
}

/* As collect_from_halves(), with the events of the direct connections' rings before the others. */
static int collect(struct epoll_call *call, bool must_ask_kernel)
{
	struct poll_list *list = &call->set->poll_list;
	int count, more;

	if (poll_list_is_empty(list))
		return collect_from_halves(call, must_ask_kernel);
	if (unlikely(load_relaxed(&list->kernel_goes_first))) {
		store_relaxed(&list->kernel_goes_first, false);
		count = collect_from_halves(call, true);
		if (count < 0 || count == call->room)
			return count;
		/* A program may take a short array to mean that nothing else is ready. */
		if (count)
			return poll_list_merge(call->events, count,
					       poll_list_scan(list, call->events + count,
							      call->room - count, call->spin.now,
							      &must_ask_kernel));
	}
	count = poll_list_scan(list, call->events, call->room, call->spin.now, &must_ask_kernel);
	if (count == call->room) {
		store_relaxed(&list->kernel_goes_first,
			      must_ask_kernel || call->ready_set || kernel_is_due(call));
		call->from_accel = true;
		return count;
	}
	call->from_accel = false;
	call->events += count;
	call->room -= count;
	more = collect_from_halves(call, must_ask_kernel);
	call->events -= count;
	call->room += count;
	/*
	 * A connection's first bytes after a sleep come through the kernel, and polling finds those
	 * too.
	 */
	call->from_accel |= count || (more > 0 && must_ask_kernel);
	if (!count || more <= 0)
		return count ?: more;
	return poll_list_merge(call->events, count, more);
}

static void stop_sleeping(struct epoll_call *call)
{
	if (call->counted)
		atomic_fetch_sub(&ready_set_state(call->ready_set)->sleepers, 1);
	call->counted = false;
}

static void abandon(struct sleep *sleep)
{
	struct epoll_call *call = container_of(sleep, struct epoll_call, sleep);

	stop_sleeping(call);
	poll_list_end_sleep(&call->set->poll_list);
	epoll_pass_on(call->ready_set);
}

/*
 * Whether the thread may sleep with no time limit. If the set is shared, another process could
 * drain a ring of the doorbell that was meant for this thread, or die holding an event.
 */
static bool is_sure_to_wake(uint32_t ready_set)
{
	return ready_set_doorbell(ready_set) >= 0 &&
	       !atomic_load(&ready_set_state(ready_set)->escaped) &&
	       !ready_set_is_shared(ready_set);
}

static int sleep_on_set(struct epoll_call *call)
{
	struct waiter *waiter = &call->sleep.waiter;
	struct pollfd kernel_half = { .events = POLLIN };
	uint64_t longest;

	waiter->ready_set = call->ready_set;
	waiter->how = READY_SET_ON_DOORBELL;
	store_relaxed(&waiter->armed, READY_SET_ON_DOORBELL);
	longest = idle_longest_sleep(waiter, call->spin.now);
	idle_reads_fds(waiter);
	if (longest == NEVER && !is_sure_to_wake(call->ready_set))
		longest = SESSION_CHECK_INTERVAL;
	/* Nothing rings for a socket that is not mapped, or before acceld has made the doorbell. */
	if (unlikely(call->notes.unmapped ||
		     (ready_set_doorbell(call->ready_set) < 0 && !session.lost)))
		longest = UNMAPPED_INTERVAL;
	kernel_half.fd = file_kernel_fd(&call->set->file);
	return sleep_on_fds(&call->sleep, &call->spin, &kernel_half, 1, longest);
}

static int sleep_once(struct epoll_call *call)
{
	struct waiter *waiter = &call->sleep.waiter;
	int result = 0;

	if (idle_has_begun(waiter, call->spin.now) &&
	    idle_follows(waiter, &call->set->file, call->spin.now)) {
		/* This thread's last wake-up has left the ready set unarmed for the others. */
		epoll_pass_on(call->ready_set);
		return sleep_as_follower(&call->sleep, &call->spin);
	}
	/*
	 * Another sleeper may be able to map the socket that this thread cannot. It is woken by the
	 * doorbell, so this thread must keep away from that for a while.
	 */
	if (unlikely(call->notes.unmapped) &&
	    atomic_load(&ready_set_state(call->ready_set)->sleepers)) {
		epoll_pass_on(call->ready_set);
		return sleep_on_fds(&call->sleep, &call->spin, NULL, 0, UNMAPPED_INTERVAL);
	}
	call->counted = true;
	atomic_fetch_add(&ready_set_state(call->ready_set)->sleepers, 1);
	ready_set_arm(call->ready_set, READY_SET_ON_DOORBELL);
	/* The list may stay pending and yield no event, and the time-out must still come. */
	if (ready_list_is_pending(call->ready_set) && !call->notes.unmapped)
		call->spin.now = clock_now();
	else
		result = sleep_on_set(call);
	/*
	 * Disarm, so that the fast path need not ring. epoll_pass_on() arms it for other sleepers.
	 */
	store_relaxed(&ready_set_at(call->ready_set)->sleep, READY_SET_AWAKE);
	stop_sleeping(call);
	return result;
}

/*
 * Returns USE_KERNEL if the set has only the kernel's half, where the program's own call can sleep.
 */
static int go_to_sleep(struct epoll_call *call)
{
	struct poll_list *list = &call->set->poll_list;
	int result;

	if (!call->ready_set)
		return USE_KERNEL;
	if (!poll_list_begin_sleep(list))
		return 0;
	result = sleep_once(call);
	poll_list_end_sleep(list);
	return result;
}

static int wait_on_set(struct epoll_call *call)
{
	bool woken = false;
	int result;

	for (;;) {
		bool last = call->spin.now >= call->sleep.deadline;

		result = collect(call, woken);
		/* Never report a time-out without having just asked the kernel's half. */
		if (!result && last &&
		    (poll_list_lower_entries(&call->set->poll_list) ||
		     load_relaxed(&call->set->kernel_asked_at) != call->spin.now))
			result = collect(call, true);
		if (result || last)
			break;
		if (call_is_interrupted(call->sleep.mask))
			result = -EINTR;
		else if ((woken = !spin_step(&call->spin)))
			result = go_to_sleep(call);
		if (result)
			break;
	}
	spin_end(&call->spin, call->from_accel);
	idle_end(&call->sleep.waiter, call->spin.now);
	if (call->ready_set)
		epoll_pass_on(call->ready_set);
	return result;
}

/* Whether the set has any events that the kernel's half would not report. */
static bool needs_shim(struct epoll_set *set)
{
	return load_acquire(&set->ready_set) || !poll_list_is_empty(&set->poll_list);
}

/* Begins a call on the set @fd if it needs the shim. Otherwise returns NULL. */
static struct epoll_set *enter_if_needed(int fd)
{
	struct epoll_set *set = as_set(file_peek(fd, FILE_EPOLL));

	if (set)
		poll_list_note_wait(&set->poll_list);
	if (!set || !needs_shim(set))
		return NULL;
	pthread_testcancel();
	set = as_set(file_enter(fd, FILE_EPOLL));
	if (set && !needs_shim(set)) {
		file_leave(&set->file);
		return NULL;
	}
	return set;
}

/*
 * Removes the tags from the result of a wait in the kernel. There can be some if the set was
 * promoted while the thread slept.
 */
static int remove_tags(int fd, struct epoll_event *events, int count)
{
	struct epoll_set *set;
	int first = 0;

	while (first < count && !is_tag(events[first].data.u64))
		first++;
	if (first == count)
		return count;
	set = as_set(file_enter(fd, FILE_EPOLL));
	count = epoll_absorb_tags(set ? load_acquire(&set->ready_set) : 0, events, count, &first);
	if (set && load_relaxed(&set->ready_set))
		epoll_pass_on(set->ready_set);
	if (set)
		file_leave(&set->file);
	return count;
}

/*
 * A thread that is counted in a set's `kernel_sleepers`. It holds no reference to the set, since a
 * signal handler may jump out of the wait.
 */
struct kernel_sleeper {
	struct epoll_set *set;
	uint32_t serial;
	int result;
};

static void leave_kernel(void *argument)
{
	struct kernel_sleeper *sleeper = argument;

	if (!sleeper->set || sleeper->set->serial != sleeper->serial)
		return;
	atomic_fetch_sub(&sleeper->set->kernel_sleepers, 1);
	if (load_relaxed(&direct_count)) {
		const uint64_t now = clock_now();

		store_relaxed(&sleeper->set->kernel_asked_at, now);
		poll_list_note_result(&sleeper->set->poll_list, max_of(sleeper->result, 0), now);
	}
	poll_list_end_sleep(&sleeper->set->poll_list);
}

/*
 * Waits on the kernel's half alone. Returns RESTART_CALL if the set has just come to need the shim.
 */
static int wait_in_kernel(int fd, struct epoll_call *call, const struct timespec *timeout,
			  kernel_wait_fn *kernel_wait)
{
	struct kernel_sleeper sleeper = { as_set(file_peek(fd, FILE_EPOLL)) };
	int result;

	if (sleeper.set) {
		sleeper.serial = sleeper.set->serial;
		if (!poll_list_begin_sleep(&sleeper.set->poll_list))
			return RESTART_CALL;
		atomic_fetch_add(&sleeper.set->kernel_sleepers, 1);
	}
	pthread_cleanup_push(leave_kernel, &sleeper);
	result = sleeper.set && atomic_load(&sleeper.set->ready_set)
			 ? RESTART_CALL
			 : kernel_wait(fd, call->events, call->room, timeout, call->sleep.mask);
	sleeper.result = result;
	pthread_cleanup_pop(true);
	return result;
}

/* Ends the call that enter_if_needed() began. It may return USE_KERNEL. */
static int wait_in_both_halves(struct epoll_call *call)
{
	int result;

	call->spin.now = call->spin.now ?: clock_now();
	call->ready_set = load_relaxed(&call->set->ready_set);
	call->spin.is_for_rings = !call->ready_set;
	result = wait_on_set(call);
	if (result > 0 && !poll_list_is_empty(&call->set->poll_list))
		poll_list_note_result(&call->set->poll_list, result, call->spin.now);
	if (call_is_recalled(result))
		result = USE_KERNEL;
	file_leave(&call->set->file);
	if (result == -EINTR)
		admit_signals(call->sleep.mask);
	return result;
}

int epoll_wait_mixed(int fd, struct epoll_event *events, int room, const struct timespec *timeout,
		     const sigset_t *mask, kernel_wait_fn *kernel_wait)
{
	struct epoll_call call = { .sleep = { .mask = mask, .abandon = abandon },
				   .events = events,
				   .room = room };
	bool has_spun = false; /* and found nothing, so the next step is a sleep in the kernel */
	struct timespec rest;
	int result;

	if (room <= 0 || room > MOST_EVENTS || !events || (timeout && !timespec_is_valid(timeout)))
		return kernel_wait(fd, events, room, timeout, mask);
	/*
	 * Read the clock only if a deadline needs it. A wait in the kernel alone has no other use
	 * for it.
	 */
	if (timeout && (timeout->tv_sec || timeout->tv_nsec))
		call.spin.now = clock_now();
	call.sleep.deadline = deadline_after(call.spin.now, timeout);
	for (;;) {
		if (likely(!has_spun && (call.set = enter_if_needed(fd)))) {
			result = wait_in_both_halves(&call);
			if (likely(result != USE_KERNEL))
				return result;
			has_spun = true;
		} else {
			has_spun = false;
			if (epoll_promote_for_members(fd))
				continue;
			epoll_refresh_members();
			result = wait_in_kernel(fd, &call, timeout, kernel_wait);
			if (result != RESTART_CALL &&
			    (result <= 0 || (result = remove_tags(fd, events, result))))
				return result;
		}
		call.spin.now = clock_now();
		rest = time_left(call.sleep.deadline, call.spin.now);
		if (timeout && !rest.tv_sec && !rest.tv_nsec && !file_peek(fd, FILE_EPOLL))
			return 0;
		timeout = timeout ? &rest : NULL;
	}
}
