#include "shim/daemon/pin.h"

#include <string.h>

#include "shim/daemon/mapping.h"
#include "shim/daemon/session.h"
#include "shim/files/table.h"
#include "shim/runtime/mutex.h"
#include "shim/runtime/report.h"

/* Far more threads than CPUs gain nothing from pins. */
#define MAX_PINS 4096

/*
 * A pinned thread asks acceld again from time to time, at intervals that double between these two.
 * A better CPU may have come free, as when a server's old workers end after a reload.
 */
#define FIRST_REVIEW (250 * MILLISECOND)
#define RAREST_REVIEW (60 * SECOND)

/* Not thread-local: other threads read it, and a raw exit would free that memory unnoticed. */
struct pin {
	pid_t id; /* of the thread, or 0 if the entry is free */
	pthread_t handle;
	uint32_t cpu;
	bool overruled; /* the program has since set the thread's affinity itself */
};

enum pin_state {
	UNDECIDED, /* the thread has not waited yet, or acceld has not answered */
	PINNED,
	LIFTED,	    /* it keeps its claim on the CPU, and is pinned again at its next wait */
	LEFT_ALONE, /* for good */
};

static _Thread_local struct {
	enum pin_state state;
	struct pin *pin; /* while PINNED or LIFTED */
	uint64_t review_at, review_interval;
} this_thread;

/* Guards `pins`. */
static struct mutex mutex;
static struct pin pins[MAX_PINS] SPARSE, *pins_end = pins;
static _Atomic bool wants_all_cpus; /* the program has asked for them, so pin no more threads */

/* The affinity at the start. A thread that has another has been placed by someone else. */
static cpu_set_t inherited;
/* Of those CPUs, the ones that ACCEL_PIN allows. */
static cpu_set_t usable;
static pthread_key_t exit_key;

void pin_lock(void)
{
	call_enter();
	mutex_lock(&mutex, RANK_PIN);
}

void pin_unlock(void)
{
	mutex_unlock(&mutex);
	call_leave();
}

static cpu_set_t only(uint32_t cpu)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(cpu, &cpus);
	return cpus;
}

/* If the calling thread's affinity is @from, sets it to @to, or with NULL only returns true. */
static bool move(const cpu_set_t *from, const cpu_set_t *to)
{
	cpu_set_t now;

	CPU_ZERO(&now);
	return sys(SYS_sched_getaffinity, 0, sizeof(now), &now) > 0 && CPU_EQUAL(&now, from) &&
	       (!to || !sys(SYS_sched_setaffinity, 0, sizeof(*to), to));
}

static bool restrict_to_cpu(void)
{
	cpu_set_t cpu = only(this_thread.pin->cpu);

	return !this_thread.pin->overruled && move(&inherited, &cpu);
}

static bool restore_affinity(void)
{
	cpu_set_t cpu = only(this_thread.pin->cpu);

	return !this_thread.pin->overruled && move(&cpu, &inherited);
}

static void leave_alone(void)
{
	if (this_thread.pin) {
		if (!this_thread.pin->overruled)
			session_tell(CONTROL_UNPIN, this_thread.pin->cpu, 0);
		this_thread.pin->id = 0;
	}
	this_thread.pin = NULL;
	self.lane = 0;
	this_thread.state = LEFT_ALONE;
}

/* Also restores the affinity, since later destructors may still start threads. */
static void on_thread_exit(void *argument UNUSED)
{
	pin_lock();
	if (this_thread.state == PINNED)
		restore_affinity();
	leave_alone();
	pin_unlock();
}

void pin_prepare(void)
{
	static struct cpu_list list SPARSE;

	if (!settings.pin)
		return;
	sys(SYS_sched_getaffinity, 0, sizeof(inherited), &inherited);
	usable = cpus_in_both(&settings.pin_cpus, &inherited);
	settings.pin = CPU_COUNT(&usable) && !pthread_key_create(&exit_key, on_thread_exit);
	if (!CPU_COUNT(&usable))
		log_at(LOG_ERROR, "ACCEL_PIN is ignored; name some of this program's CPUs, %s",
		       cpus_print(&list, &inherited));
	else if (!settings.pin)
		log_at(LOG_ERROR, "ACCEL_PIN is ignored; the program has no thread key left");
}

static bool is_ours_to_place(void)
{
	return !wants_all_cpus && move(&inherited, NULL);
}

static bool record_pin(uint32_t cpu)
{
	struct pin *pin = pins;

	while (pin < pins_end && pin->id)
		pin++;
	if (pin == pins + MAX_PINS || !is_ours_to_place())
		return false;
	pins_end = max_of(pins_end, pin + 1);
	*pin = (struct pin){ (pid_t)sys(SYS_gettid), pthread_self(), cpu };
	this_thread.pin = pin;
	self.lane = arena_reach_lane(cpu);
	return true;
}

static int ask_for_cpu(void)
{
	struct control_message request = { .op = CONTROL_PIN,
					   .id = this_thread.pin ? this_thread.pin->cpu + 1 : 0,
					   .cpus = usable };
	int cpu;

	assert_lacks(RANK_PIN);
	cpu = session_request(&request, -1, NULL);
	return request.result == -ETIMEDOUT ? -ETIMEDOUT : cpu;
}

/* Returns false if acceld has not answered, so that the thread is still undecided. */
static bool take_pin(void)
{
	int cpu = is_ours_to_place() ? session_attach() ?: ask_for_cpu() : -EPERM;

	if (cpu == -ETIMEDOUT)
		return false;
	pin_lock();
	if (cpu >= 0 && !record_pin((uint32_t)cpu))
		session_tell(CONTROL_UNPIN, (uint32_t)cpu, 0);
	pin_unlock();
	if (this_thread.pin) {
		pthread_setspecific(exit_key, this_thread.pin);
		log_at(LOG_INFO, "pinning thread %d to CPU %d", this_thread.pin->id, cpu);
	} else {
		log_at(LOG_INFO, "thread %ld keeps the affinity that it has", sys(SYS_gettid));
	}
	return true;
}

static void review_pin(void)
{
	int cpu = ask_for_cpu();
	uint32_t spare = (uint32_t)cpu;

	if (cpu < 0)
		return;
	pin_lock();
	if (this_thread.state == PINNED ? restore_affinity() : !this_thread.pin->overruled) {
		spare = this_thread.pin->cpu;
		this_thread.pin->cpu = (uint32_t)cpu;
		self.lane = arena_reach_lane(this_thread.pin->cpu);
		log_at(LOG_INFO, "moving thread %d to CPU %d", this_thread.pin->id, cpu);
		this_thread.state = LIFTED;
	} else {
		leave_alone();
	}
	session_tell(CONTROL_UNPIN, spare, 0);
	pin_unlock();
}

void pin_apply(uint64_t now)
{
	if (likely(this_thread.state != LIFTED && now < this_thread.review_at) ||
	    this_thread.state == LEFT_ALONE || in_vfork_child())
		return;
	if (!this_thread.pin || now >= this_thread.review_at) {
		this_thread.review_interval =
			this_thread.pin ? min_of(2 * this_thread.review_interval, RAREST_REVIEW)
					: FIRST_REVIEW;
		this_thread.review_at = now + this_thread.review_interval;
		if (this_thread.pin)
			review_pin();
		else if (!take_pin())
			return;
	}
	if (this_thread.state == PINNED)
		return;
	pin_lock();
	if (this_thread.pin && restrict_to_cpu())
		this_thread.state = PINNED;
	else
		leave_alone();
	pin_unlock();
}

void pin_remove(void)
{
	if (this_thread.state != PINNED)
		return;
	/* A vfork child has its own affinity, but must not change its parent's variables. */
	if (in_vfork_child()) {
		restore_affinity();
		return;
	}
	pin_lock();
	if (this_thread.state == PINNED && restore_affinity())
		this_thread.state = LIFTED;
	else if (this_thread.state == PINNED)
		leave_alone();
	pin_unlock();
}

void pin_after_fork_in_child(void)
{
	if (!settings.pin)
		return;
	if (this_thread.state == PINNED)
		restore_affinity();
	this_thread.state = this_thread.pin && this_thread.pin->overruled ? LEFT_ALONE : UNDECIDED;
	this_thread.pin = NULL;
	this_thread.review_at = 0;
	self.lane = 0;
	pins_end = pins;
	store_relaxed(&mutex.state, MUTEX_FREE);
}

void pin_note_choice(pid_t id, pthread_t handle, size_t size, const cpu_set_t *cpus)
{
	cpu_set_t chosen;

	assert_holds(RANK_PIN);
	CPU_ZERO(&chosen);
	memcpy(&chosen, cpus, min_of(size, sizeof(chosen)));
	/* Remember this: a thread that was given all CPUs looks like one that nobody placed. */
	if (cpus_within(&inherited, &chosen))
		wants_all_cpus = true;
	for (struct pin *pin = pins; pin < pins_end; pin++) {
		if (pin->id && !pin->overruled && (pin->id == id || pin->handle == handle)) {
			pin->overruled = true;
			session_tell(CONTROL_UNPIN, pin->cpu, 0);
		}
	}
}
