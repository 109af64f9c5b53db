#include "shim/daemon/pin.h"

#include <string.h>

#include "shim/daemon/mapping.h"
#include "shim/daemon/session.h"
#include "shim/files/table.h"
#include "shim/runtime/mutex.h"
#include "shim/runtime/report.h"

/* Far more threads than CPUs gain nothing from pins. */
#define MAX_PINS 4096

/* A better CPU may come free, as when the workers from before a reload end. */
#define FIRST_REVIEW (250 * MILLISECOND)
#define RAREST_REVIEW (60 * SECOND)

/* Not in its thread's own storage, which a raw exit would take away unannounced. */
struct pin {
	pid_t id; /* 0 while it is free */
	pthread_t handle;
	uint32_t cpu;
	bool overruled; /* by the program, which has set the thread's affinity since */
};

enum pin_state {
	UNDECIDED,
	PINNED,
	LIFTED,
	LEFT_ALONE,
};

static _Thread_local struct {
	enum pin_state state;
	struct pin *pin; /* while PINNED or LIFTED */
	uint64_t review_at, review_interval;
} own;

/* It comes after every other lock, since a pin may be lifted under any. */
static struct mutex mutex;
static struct pin pins[MAX_PINS] SPARSE, *pins_end = pins;
static _Atomic bool wants_all_cpus;

/* A thread with any other affinity than the first has been placed by someone else. */
static cpu_set_t inherited, usable;
static pthread_key_t exit_key;

void pin_lock(void)
{
	call_enter();
	mutex_lock(&mutex);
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

/* Changes the calling thread's affinity, unless it is no longer what we left it as. */
static bool move(const cpu_set_t *from, const cpu_set_t *to)
{
	cpu_set_t now;

	CPU_ZERO(&now);
	return sys(SYS_sched_getaffinity, 0, sizeof(now), &now) > 0 && CPU_EQUAL(&now, from) &&
	       (!to || !sys(SYS_sched_setaffinity, 0, sizeof(*to), to));
}

static bool tighten(void)
{
	cpu_set_t cpu = only(own.pin->cpu);

	return !own.pin->overruled && move(&inherited, &cpu);
}

static bool loosen(void)
{
	cpu_set_t cpu = only(own.pin->cpu);

	return !own.pin->overruled && move(&cpu, &inherited);
}

static void leave_alone(void)
{
	if (own.pin) {
		if (!own.pin->overruled)
			session_tell(CONTROL_UNPIN, own.pin->cpu, 0);
		own.pin->id = 0;
	}
	own.pin = NULL;
	self.lane = 0;
	own.state = LEFT_ALONE;
}

/* Later destructors may still start threads. */
static void on_thread_exit(void *argument UNUSED)
{
	pin_lock();
	if (own.state == PINNED)
		loosen();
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
	own.pin = pin;
	self.lane = arena_reach_lane(cpu);
	return true;
}

/* Asking acceld takes other locks, so ours is not held meanwhile. */
static int ask_for_cpu(void)
{
	struct control_message request = { .op = CONTROL_PIN,
					   .id = own.pin ? own.pin->cpu + 1 : 0,
					   .cpus = usable };

	return session_request(&request, -1, NULL);
}

static void take_pin(void)
{
	int cpu = is_ours_to_place() ? ask_for_cpu() : -1;

	pin_lock();
	if (cpu >= 0 && !record_pin((uint32_t)cpu))
		session_tell(CONTROL_UNPIN, (uint32_t)cpu, 0);
	pin_unlock();
	if (own.pin) {
		pthread_setspecific(exit_key, own.pin);
		log_at(LOG_INFO, "pinning thread %d to CPU %d", own.pin->id, cpu);
	} else {
		log_at(LOG_INFO, "thread %ld keeps the affinity that it has", sys(SYS_gettid));
	}
}

static void review_pin(void)
{
	int cpu = ask_for_cpu();
	uint32_t spare = (uint32_t)cpu;

	if (cpu < 0)
		return;
	pin_lock();
	if (own.state == PINNED ? loosen() : !own.pin->overruled) {
		spare = own.pin->cpu;
		own.pin->cpu = (uint32_t)cpu;
		self.lane = arena_reach_lane(own.pin->cpu);
		log_at(LOG_INFO, "moving thread %d to CPU %d", own.pin->id, cpu);
		own.state = LIFTED;
	} else {
		leave_alone();
	}
	session_tell(CONTROL_UNPIN, spare, 0);
	pin_unlock();
}

void pin_apply(uint64_t now)
{
	if (likely(own.state == PINNED && now < own.review_at) || own.state == LEFT_ALONE ||
	    in_vfork_child())
		return;
	if (!own.pin || now >= own.review_at) {
		own.review_interval =
			own.pin ? min_of(2 * own.review_interval, RAREST_REVIEW) : FIRST_REVIEW;
		own.review_at = now + own.review_interval;
		(own.pin ? review_pin : take_pin)();
	}
	if (own.state == PINNED)
		return;
	pin_lock();
	if (own.pin && tighten())
		own.state = PINNED;
	else
		leave_alone();
	pin_unlock();
}

void pin_remove(void)
{
	if (own.state != PINNED)
		return;
	/* It has its own affinity, but its parent's variables and locks. */
	if (in_vfork_child()) {
		loosen();
		return;
	}
	pin_lock();
	if (own.state == PINNED && loosen())
		own.state = LIFTED;
	else if (own.state == PINNED)
		leave_alone();
	pin_unlock();
}

void pin_after_fork_in_child(void)
{
	if (!settings.pin)
		return;
	if (own.state == PINNED)
		loosen();
	own.state = own.pin && own.pin->overruled ? LEFT_ALONE : UNDECIDED;
	own.pin = NULL;
	self.lane = 0;
	pins_end = pins;
	store_relaxed(&mutex.state, MUTEX_FREE);
}

void pin_note_choice(pid_t id, pthread_t handle, size_t size, const cpu_set_t *cpus)
{
	cpu_set_t chosen;

	CPU_ZERO(&chosen);
	memcpy(&chosen, cpus, min_of(size, sizeof(chosen)));
	/* That choice leaves no trace in a thread, or in those that it goes on to make. */
	if (cpus_within(&inherited, &chosen))
		wants_all_cpus = true;
	for (struct pin *pin = pins; pin < pins_end; pin++) {
		if (pin->id && !pin->overruled && (pin->id == id || pin->handle == handle)) {
			pin->overruled = true;
			session_tell(CONTROL_UNPIN, pin->cpu, 0);
		}
	}
}
