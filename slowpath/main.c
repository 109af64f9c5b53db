/* acceld: sets everything up, and runs the event loop. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "common/base/log.h"
#include "slowpath/control/disposal.h"
#include "slowpath/control/rejoin.h"
#include "slowpath/daemon.h"
#include "slowpath/place/rush.h"
#include "slowpath/reload.h"
#include "slowpath/util/closer.h"
#include "slowpath/util/descriptors.h"
#include "slowpath/util/memfd.h"
#include "slowpath/util/service_manager.h"

/*
 * After the fast path has asked for attention, acceld polls again within this time. Meanwhile the
 * fast path need not wake it for each further request.
 */
#define TICK (2 * MILLISECOND)

static void on_signal(struct watch *watch)
{
	struct signalfd_siginfo ignored;

	/* Consume the signal, or it would keep the loop spinning through the whole drain. */
	if (read(watch->fd, &ignored, sizeof(ignored)) < 0)
		return;
	container_of(watch, struct acceld, stop_signals)->run_state.stopping = true;
	notify_service_manager("STOPPING=1");
}

static bool watch_signals(struct acceld *acceld)
{
	sigset_t signals;

	signal(SIGPIPE, SIG_IGN);
	signal(SIGCHLD, SIG_DFL);
	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	return !sigprocmask(SIG_BLOCK, &signals, NULL) &&
	       loop_add(&acceld->stop_signals, signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK),
			on_signal);
}

static bool make_stack(struct acceld *acceld)
{
	struct stack *stack = &acceld->stack;
	int fd = make_sealed_memory("accel-core", sizeof(struct daemon_shm));
	struct daemon_shm *shm = map_shared(fd, sizeof(*shm));

	if (!shm)
		return false;
	acceld->supervisor.shm_fd = fd;
	place_memory(&acceld->placer, 0, fd, shm, sizeof(*shm));
	stack->now = clock_now();
	if (getrandom(stack->secret, sizeof(stack->secret), 0) < 0 ||
	    getrandom(shm->hash_keys, sizeof(shm->hash_keys), 0) < 0 ||
	    !stack_init(stack, shm, &acceld_io))
		return false;
	/* With no device, the tables of flows and listeners stay empty. */
	if (acceld->options.interface_count || acceld->options.port[0]) {
		shm_make_resident(shm);
		make_resident(stack->conns, FLOW_BUCKETS * sizeof(struct conn *));
		make_resident(stack->listeners, (UINT16_MAX + 1) * sizeof(struct listener *));
	}
	place_shm_is_ready(&acceld->placer);
	return true;
}

static void add_interface(struct netdev *netdev, const char name[IFNAMSIZ])
{
	memcpy(netdev->interfaces[netdev->interface_count++].link.name, name, IFNAMSIZ);
}

static void choose_netdev(struct acceld *acceld)
{
	const struct options *options = &acceld->options;
	struct netdev *netdev = &acceld->netdev;

	netdev->cores = clamp((uint32_t)CPU_COUNT(&acceld->placer.placement.fast_cpus), 1u,
			      options->scaling.most);
	if (options->interface_count) {
		netdev->ops = options->steers_by_xdp ? &xdp_ops : &tc_ops;
		for (uint32_t i = 0; i < options->interface_count; i++)
			add_interface(netdev, options->interfaces[i]);
	} else if (options->port[0]) {
		netdev->ops = &tap_ops;
		add_interface(netdev, options->tap);
		netdev->devargs = options->port;
	} else {
		netdev->ops = &no_device_ops;
	}
}

/*
 * Opens everything, and logs any failure. The low descriptors and the memory policy come before all
 * that would use them. The control socket is bound before the device is touched, so that a second
 * acceld fails early, and listens only once the fast path is ready.
 */
static bool start(struct acceld *acceld)
{
	const struct options *options = &acceld->options;
	uint32_t descriptor_limit = raise_descriptor_limit() - LOW_DESCRIPTORS;
	struct netns *netns = &acceld->netns;

	if (!reserve_low_descriptors())
		return fail("cannot set up: %s; check acceld's limits", strerror(errno));
	place_start(&acceld->placer, options->interfaces[0], options->port,
		    acceld->supervisor.cpus);
	if (!loop_init() || !watch_signals(acceld) || !disposal_init(descriptor_limit) ||
	    !make_stack(acceld) || !netns_open(netns))
		return fail(
			"cannot set up: %s; acceld needs Linux 6.1 and no limit on address space",
			strerror(errno));
	fd_quota_init(&acceld->fd_quota, descriptor_limit, acceld->stack.stats);
	if (!reload_start(acceld) || !server_open(&acceld->server, options->socket, options->group))
		return false;
	choose_netdev(acceld);
	if (!netdev_open(&acceld->netdev))
		return false;
	acceld->stack.admission = acceld_admission;
	if (!firewall_start(&netns->firewall, &netns->netfilter, acceld->stack.stats))
		return fail("cannot watch the firewall: %s; allow acceld to handle signals",
			    strerror(errno));
	takeovers_start(&acceld->server);
	if (!supervisor_start(&acceld->supervisor) || !server_listen(&acceld->server))
		return false;
	server_open_to_rejoin(&acceld->server);
	return true;
}

static void wait_for_work(struct stack *stack, uint64_t deadline, bool ticking)
{
	uint64_t timeout = deadline > stack->now ? deadline - stack->now : 0;

	/*
	 * The fast path adds work and then reads this state, so at least one side sees the other.
	 */
	atomic_store(&stack->shm->slow_state, ticking ? SLOW_TICKING : SLOW_ASLEEP);
	full_fence();
	loop_wait(stack_has_work(stack) ? 0 : ticking ? min_of(timeout, TICK) : timeout);
	store_relaxed(&stack->shm->slow_state, SLOW_AWAKE);
}

static void run(struct acceld *acceld)
{
	struct stack *stack = &acceld->stack;
	struct server *server = &acceld->server;
	struct rush rush = { 0 };

	while (!acceld->run_state.stopping || !drain_is_over(server)) {
		bool ticking = bitset_pending(&stack->shm->attention);
		uint64_t deadline;

		if (acceld->run_state.stopping)
			drain_begin(server);
		stack_serve(stack);
		ticking |= registry_collect(server);
		deadline =
			rush_follow(&rush, stack->now, stat_get(stack->stats, connections_opened));
		if (!supervisor_is_ready(&acceld->supervisor))
			rush_end(&rush);
		deadline = min_of(deadline, supervisor_serve(&acceld->supervisor, stack->now));
		deadline = min_of(deadline, drain_serve(server, stack->now));
		deadline = min_of(deadline, rejoin_serve(server, stack->now));
		deadline = min_of(deadline, server_serve(server, stack->now));
		deadline = min_of(deadline, service_keep_alive(stack->now));
		deadline = min_of(deadline, place_serve(&acceld->placer, stack->now));
		deadline = min_of(deadline, trimmer_serve(server, stack->now));
		deadline = min_of(deadline, admission_serve(&acceld->admission, stack->now));
		deadline = min_of(deadline, broker_serve(&acceld->broker, stack->now));
		deadline = min_of(deadline, stock_serve(&server->takeovers.stock, stack->now));
		deadline = min_of(deadline, timers_next(&stack->timers));
		if (stack->fast_path_needed)
			supervisor_wake_fast_path(&acceld->supervisor);
		stack->fast_path_needed = false;

		wait_for_work(stack, deadline, ticking);
		stack->now = clock_now();
		loop_dispatch();
	}
	stack_abort_all(stack);
}

int main(int argc, char **argv)
{
	static struct acceld acceld; /* too large for the stack */
	enum options_result parsed;

	reload_defer();
	fill_standard_descriptors();
	parsed = options_parse(&acceld.options, argc, argv);
	if (parsed != OPTIONS_RUN)
		return parsed == OPTIONS_DONE ? EXIT_SUCCESS : 2;
	acceld_init(&acceld);
	if (start(&acceld)) {
		notify_service_manager("READY=1");
		run(&acceld);
	} else {
		acceld.run_state.failed = true;
	}
	mute_record_close(&acceld.server.takeovers.record);
	server_close(&acceld.server);
	supervisor_stop(&acceld.supervisor);
	netdev_close(&acceld.netdev);
	closers_finish();
	return acceld.run_state.failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
