/* acceld: sets everything up, and runs the event loop. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "common/base/log.h"
#include "slowpath/control/disposal.h"
#include "slowpath/control/drain.h"
#include "slowpath/control/rejoin.h"
#include "slowpath/control/server.h"
#include "slowpath/control/trimmer.h"
#include "slowpath/daemon.h"
#include "slowpath/net/routes.h"
#include "slowpath/net/sysctl_reader.h"
#include "slowpath/place/place.h"
#include "slowpath/place/rush.h"
#include "slowpath/policy/admission.h"
#include "slowpath/reload.h"
#include "slowpath/supervisor/supervisor.h"
#include "slowpath/util/closer.h"
#include "slowpath/util/netlink.h"

/* After an alert we look again this soon, so that the next ones need not wake us one by one. */
#define TICK (2 * MILLISECOND)

struct acceld acceld;

static const struct device no_device;

static void on_signal(struct watch *watch)
{
	struct signalfd_siginfo ignored;

	/* Left unread, it would keep the loop spinning through the whole departure. */
	if (read(watch->fd, &ignored, sizeof(ignored)) < 0)
		return;
	acceld.stopping = true;
	notify_service_manager("STOPPING=1");
}

static bool watch_signals(void)
{
	static struct watch watch;
	sigset_t signals;

	signal(SIGPIPE, SIG_IGN);
	signal(SIGCHLD, SIG_DFL);
	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	return !sigprocmask(SIG_BLOCK, &signals, NULL) &&
	       loop_add(&watch, signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK), on_signal);
}

static bool make_stack(void)
{
	struct stack *stack = &acceld.stack;

	acceld.shm_fd = make_sealed_memory("accel-core", sizeof(struct daemon_shm));
	acceld.shm = map_shared(acceld.shm_fd, sizeof(struct daemon_shm));
	if (acceld.shm)
		place_memory(0, acceld.shm_fd, acceld.shm, sizeof(struct daemon_shm));
	stack->now = clock_now();
	if (!acceld.shm || getrandom(stack->secret, sizeof(stack->secret), 0) < 0 ||
	    getrandom(acceld.shm->hash_keys, sizeof(acceld.shm->hash_keys), 0) < 0 ||
	    !stack_init(stack, acceld.shm, &acceld_io))
		return false;
	shm_make_resident(acceld.shm);
	place_shm_is_ready();
	make_resident(stack->conns, FLOW_BUCKETS * sizeof(struct conn *));
	make_resident(stack->listeners, (UINT16_MAX + 1) * sizeof(struct listener *));
	return true;
}

static bool start(void)
{
	const struct options *options = &acceld.options;
	const char *interface = NULL;

	acceld.descriptor_limit = raise_descriptor_limit() - LOW_DESCRIPTORS;
	if (!reserve_low_descriptors())
		return fail("cannot set up: %s; check acceld's limits", strerror(errno));
	place_start();
	if (!loop_init() || !watch_signals() || !disposal_init() || !make_stack() ||
	    !netlink_init() || !sockets_init())
		return fail(
			"cannot set up: %s; acceld needs Linux 6.1 and no limit on address space",
			strerror(errno));
	if (!reload_start() || !server_open())
		return false;
	acceld.device = options->interface[0] ? &xdp_device
			: options->port[0]    ? &tap_device
					      : &no_device;
	if (acceld.device->open && !(interface = acceld.device->open()))
		return false;
	sysctl_reader_init(&acceld.stack, interface);
	if (!routes_init(interface))
		return fail("cannot follow the kernel's routes: %s; allow netlink sockets",
			    strerror(errno));
	if (!admission_start())
		return fail("cannot watch the firewall: %s; allow acceld to handle signals",
			    strerror(errno));
	if (!supervisor_start() || !server_listen())
		return false;
	server_open_to_rejoin();
	return true;
}

static void wait_for_work(uint64_t deadline, bool ticking)
{
	struct stack *stack = &acceld.stack;
	uint64_t timeout = deadline > stack->now ? deadline - stack->now : 0;

	/* The fast path adds work and then reads the state. One of us sees the other. */
	atomic_store(&acceld.shm->slow_state, ticking ? SLOW_TICKING : SLOW_ASLEEP);
	full_fence();
	loop_wait(stack_has_work(stack) ? 0 : ticking ? min_of(timeout, TICK) : timeout);
	store_relaxed(&acceld.shm->slow_state, SLOW_AWAKE);
}

static void run(void)
{
	struct stack *stack = &acceld.stack;
	struct rush rush = { 0 };

	while (!acceld.stopping || !drain_is_over()) {
		bool ticking = bitset_pending(&acceld.shm->attention);
		uint64_t deadline;

		if (acceld.stopping)
			drain_begin();
		stack_serve(stack);
		ticking |= registry_collect();
		deadline =
			rush_follow(&rush, stack->now, stat_get(stack->stats, connections_opened));
		if (!supervisor_is_ready())
			rush_end(&rush);
		deadline = min_of(deadline, supervisor_serve(stack->now));
		deadline = min_of(deadline, drain_serve(stack->now));
		deadline = min_of(deadline, rejoin_serve(stack->now));
		deadline = min_of(deadline, server_serve(stack->now));
		deadline = min_of(deadline, service_keep_alive(stack->now));
		deadline = min_of(deadline, place_serve(stack->now));
		deadline = min_of(deadline, trimmer_serve(stack->now));
		deadline = min_of(deadline, admission_serve(stack->now));
		deadline = min_of(deadline, timers_next(&stack->timers));
		if (stack->fast_path_needed)
			supervisor_wake_fast_path();
		stack->fast_path_needed = false;

		wait_for_work(deadline, ticking);
		stack->now = clock_now();
		loop_dispatch();
	}
	stack_abort_all(stack);
}

int main(int argc, char **argv)
{
	enum options_result parsed;

	reload_defer();
	fill_standard_descriptors();
	parsed = options_parse(&acceld.options, argc, argv);
	if (parsed != OPTIONS_RUN)
		return parsed == OPTIONS_DONE ? EXIT_SUCCESS : 2;
	if (start()) {
		notify_service_manager("READY=1");
		run();
	} else {
		acceld.failed = true;
	}
	server_close();
	supervisor_stop();
	if (acceld.device && acceld.device->close)
		acceld.device->close();
	closers_finish();
	return acceld.failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
