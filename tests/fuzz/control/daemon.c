/*
 * Replaces main.c, supervisor.c, closer.c and sysctl_reader.c. The rest of acceld is as it ships.
 */
#include "slowpath/daemon.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/abi/pool_file.h"
#include "fastpath/engine/engine.h"
#include "slowpath/control/disposal.h"
#include "slowpath/control/rejoin.h"
#include "slowpath/policy/cgroup_paths.h"
#include "slowpath/util/closer.h"
#include "slowpath/util/linger.h"
#include "slowpath/util/memfd.h"
#include "tests/fuzz/control/control.h"

#define MOST_ROUNDS 10000
#define LONGEST_CLEANUP (600 * SECOND)

/* Low, so that an input can reach the limit on reserved ports. */
#define DESCRIPTOR_LIMIT 16
/* A takeover needs a limit above the numbers of the descriptors themselves. */
#define ROOMY_DESCRIPTOR_LIMIT 1024

static struct acceld acceld;
static struct engine engine;
static struct sockaddr_un socket_name = { AF_UNIX };
static bool fast_path_ready, steering_fails;
static int steered;
static struct packet answers[BURST];
static uint32_t answer_count;

static void forget(uint32_t program)
{
	struct engine_program *state = &engine.programs[program];

	engine_forget_program(&engine, program);
	if (state->arena)
		munmap(state->arena, sizeof(*state->arena));
	state->arena = NULL;
}

uint32_t supervisor_send(struct supervisor *supervisor UNUSED, enum link_op op, uint32_t program,
			 uint32_t ready_set, const struct fd_list *fds)
{
	require(op == LINK_CAPTURE
			? program < MAX_CAPTURES
			: program && program < MAX_PROGRAMS &&
				  ready_set < (op == LINK_DOORBELL ? MAX_READY_SETS
								   : PERSISTENT_CHUNKS + 1));
	for (unsigned i = 0; fds && i < fds->count; i++)
		require(fcntl(fds->fds[i], F_GETFD) >= 0);
	if (op == LINK_FORGET) {
		forget(program);
	} else if (op == LINK_PROGRAM && fds && fast_path_ready) {
		require(!engine.programs[program].arena);
		engine.programs[program].arena = map_shared(fds->fds[0], sizeof(struct arena));
	}
	if ((op == LINK_PROGRAM || op == LINK_POOL) && ready_set && fds && fast_path_ready) {
		struct arena *arena = engine.programs[program].arena;

		require(!pool_file_map(arena, fds->fds[fds->count - 1], ready_set));
		rx_allocator_open_pool_file(&acceld.stack.shm->rx_allocators[program], arena,
					    ready_set);
	}
	return 0;
}

bool supervisor_has_read(const struct supervisor *supervisor UNUSED, uint32_t ticket UNUSED)
{
	return true;
}

bool supervisor_is_ready(const struct supervisor *supervisor UNUSED)
{
	return fast_path_ready;
}

void supervisor_wake_fast_path(struct supervisor *supervisor UNUSED)
{
}

static void (*on_closer_end)(void);

bool closers_init(void (*on_end)(void))
{
	on_closer_end = on_end;
	return true;
}

void closer_mark(int fd)
{
	require(fcntl(fd, F_GETFD) >= 0);
}

struct closer *closer_start(const int *fds, unsigned count)
{
	linger_limit_begin();
	for (unsigned i = 0; i < count; i++)
		require(!close(fds[i]));
	linger_limit_end();
	on_closer_end();
	return (struct closer *)fds;
}

bool closer_reap(struct closer *closer UNUSED)
{
	return true;
}

/* The defaults stay in force, so that an input does the same on every machine. */
void sysctl_reader_refresh(struct sysctl_reader *reader UNUSED, uint64_t max_age UNUSED)
{
}

static void flush(struct engine *unused UNUSED)
{
	static uint8_t buffers[BURST][FRAME_MAX];

	for (uint32_t i = 0; i < engine.tx.count; i++) {
		struct segment sent =
			check_sent_frame(engine.tx.frames[i].bytes, engine.tx.frames[i].length,
					 &acceld.stack.shm->interfaces[0].mac);

		if (answer_count < BURST)
			answer_count += peer_answer(&sent, &acceld.stack.shm->interfaces[0].mac,
						    &answers[answer_count]);
	}
	engine.tx.count = 0;
	engine.tx.room = BURST;
	for (uint32_t i = 0; i < BURST; i++)
		engine.tx.frames[i].bytes = buffers[i];
}

static void do_nothing(struct engine *unused UNUSED)
{
}

static void wake_nobody(struct engine *unused UNUSED, uint32_t program UNUSED,
			uint32_t ready_set UNUSED, enum ready_set_sleep how UNUSED)
{
}

static const struct engine_io engine_io = { flush, do_nothing, wake_nobody, do_nothing };

static bool steer_flow(struct netdev *netdev UNUSED, const struct tuple *tuple UNUSED,
		       uint32_t interface UNUSED, bool on)
{
	if (on && steering_fails)
		return false;
	steered += on ? 1 : -1;
	return true;
}

static bool to_kernel(struct netdev *netdev UNUSED, uint32_t interface UNUSED,
		      const uint8_t *frame UNUSED, uint32_t length)
{
	require(length <= FRAME_MAX);
	return true;
}

static const struct netdev_ops netdev_ops = {
	.steer_flow = steer_flow,
	.to_kernel = to_kernel,
};

void daemon_make_room(bool roomy)
{
	acceld.fd_quota.descriptor_limit = roomy ? ROOMY_DESCRIPTOR_LIMIT : DESCRIPTOR_LIMIT;
}

/* The socket is reached through a descriptor, so that no file is left however the run ends. */
static void open_server(void)
{
	char directory[] = "/tmp/accel-fuzz-XXXXXX";

	require(mkdtemp(directory));
	snprintf(acceld.options.socket, sizeof(acceld.options.socket), "%s/socket", directory);
	require(server_open(&acceld.server, acceld.options.socket, (gid_t)-1) &&
		server_listen(&acceld.server));
	snprintf(socket_name.sun_path, sizeof(socket_name.sun_path), "/proc/self/fd/%d",
		 open(acceld.options.socket, O_PATH | O_CLOEXEC));
	daemon_make_room(true);
	takeovers_start(&acceld.server);
	daemon_make_room(false);
	unlink(acceld.server.takeovers.record.path.text);
	server_close(&acceld.server);
	rmdir(directory);
}

void daemon_start(void)
{
	struct stack *stack = &acceld.stack;
	struct daemon_shm *shm =
		map_shared(make_sealed_memory("accel-core", sizeof(*shm)), sizeof(*shm));
	uint64_t seed = 1;

	signal(SIGPIPE, SIG_IGN);
	acceld_init(&acceld);
	acceld.netdev.ops = &netdev_ops;
	acceld.netdev.interface_count = 1;
	memcpy(acceld.netdev.interfaces[0].link.name, NETDEV_NAME, sizeof(NETDEV_NAME));
	acceld.options.policy.userfaultfd_user_count = 1;
	acceld.server.fault_device = open("/dev/null", O_RDWR | O_CLOEXEC);
	require(shm);
	shm->interfaces[0].mac = (struct mac){ { 2, 0, 0, 0, 0, 1 } };
	for (size_t i = 0; i < ARRAY_SIZE(shm->hash_keys); i++)
		shm->hash_keys[i] = random_next(&seed);
	stack->cc = &cc_cubic;
	stack->time_wait = 60 * SECOND;
	stack->now = SECOND;
	require(loop_init() && stack_init(stack, shm, &acceld_io) && netns_open(&acceld.netns));
	fd_quota_init(&acceld.fd_quota, DESCRIPTOR_LIMIT, stack->stats);
	require(disposal_init(DESCRIPTOR_LIMIT) && routes_init(&acceld.netdev));
	open_server();
	/* The first look-up opens the hierarchy for good, which an input must not be blamed for. */
	close(cgroup_open(&(struct path){ "/" }));
	engine_init(&engine, shm, &engine_io);
	flush(&engine);
}

static void start_fast_path(void)
{
	if (fast_path_ready)
		return;
	fast_path_ready = true;
	registry_resend(&acceld.server);
	stack_fast_path_started(&acceld.stack);
}

static void stop_fast_path(void)
{
	for (uint32_t program = 0; program < MAX_PROGRAMS; program++) {
		if (engine.programs[program].arena)
			forget(program);
	}
	engine.delayed_count = 0;
	fast_path_ready = false;
	stack_fast_path_died(&acceld.stack);
}

void daemon_reset(void)
{
	steering_fails = false;
	acceld.options.policy.userfaultfd_users[0] = geteuid();
	start_fast_path();
}

void daemon_trouble(void)
{
	switch (take_below(3)) {
	case 0:
		daemon_reset();
		break;
	case 1:
		steering_fails = true;
		acceld.options.policy.userfaultfd_users[0] = geteuid() + 1;
		break;
	default:
		stop_fast_path();
	}
}

bool daemon_lists_us(void)
{
	return acceld.options.policy.userfaultfd_users[0] == geteuid();
}

int daemon_ifindex(void)
{
	return netdev_ifindex(&acceld.netdev, 0);
}

int daemon_connect(void)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	require(!connect(fd, (struct sockaddr *)&socket_name, sizeof(socket_name)));
	return fd;
}

static bool run_fast_path(void)
{
	static struct packet arrived[BURST];
	struct rx_frame frames[BURST];
	uint32_t count = answer_count;
	bool worked;

	engine.now = acceld.stack.now;
	for (uint32_t program = 1; program < 64; program++)
		engine_poll_program(&engine, program);
	for (uint32_t i = 0; i < count; i++) {
		arrived[i] = answers[i];
		frames[i] = (struct rx_frame){ arrived[i].bytes, arrived[i].length };
	}
	answer_count = 0;
	engine_receive(&engine, frames, count);
	worked = engine_serve(&engine);
	engine_flush(&engine);
	return worked || answer_count;
}

static void run_daemons(void)
{
	for (int rounds = 0;; rounds++) {
		require(rounds < MOST_ROUNDS);
		stack_serve(&acceld.stack);
		rejoin_serve(&acceld.server, acceld.stack.now);
		registry_collect(&acceld.server);
		broker_serve(&acceld.broker, acceld.stack.now);
		while (server_serve(&acceld.server, acceld.stack.now) != NEVER)
			;
		if (!(fast_path_ready && run_fast_path()) && !stack_has_work(&acceld.stack))
			return;
	}
}

/* The limit that leaves @spare numbers free. */
static rlim_t limit_for(int spare)
{
	int fd = 0;

	while (fcntl(fd, F_GETFD) >= 0 || spare--)
		fd++;
	return (rlim_t)fd;
}

void daemon_run(int spare)
{
	struct rlimit usual;

	require(!getrlimit(RLIMIT_NOFILE, &usual));
	if (spare >= 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit_for(spare), usual.rlim_max });
	loop_wait(0);
	loop_dispatch();
	if (spare >= 0)
		setrlimit(RLIMIT_NOFILE, &usual);
	run_daemons();
}

void daemon_drain(void)
{
	drain_begin(&acceld.server);
	run_daemons();
	while (broker_is_draining(&acceld.broker))
		daemon_pass(100 * MILLISECOND);
	drain_serve(&acceld.server, NEVER);
	run_daemons();
	require(drain_is_over(&acceld.server) && !stat_get(acceld.stack.stats, programs));
	require(!drain_resume(&acceld.server));
}

void daemon_pass(uint64_t duration)
{
	struct stack *stack = &acceld.stack;
	uint64_t end = stack->now + duration;

	while (stack->now < end) {
		stack->now = clamp(timers_next(&stack->timers), stack->now, end);
		run_daemons();
	}
}

void daemon_assert_idle(void)
{
	struct stats *stats = acceld.stack.stats;

	daemon_reset();
	daemon_run(-1);
	require(!stat_get(stats, processes) && !stat_get(stats, listeners));
	require(!stat_get(stats, processes_direct) && !stat_get(stats, connections_direct));
	require(!acceld.broker.pair_count && !ids_in_use(&acceld.broker.ends));
	require(!acceld.broker.offer_count && list_is_empty(&acceld.broker.users));
	daemon_pass(LONGEST_CLEANUP);
	require(!stat_get(stats, programs) && !stat_get(stats, connections));
	require(!stat_get(stats, ports_reserved) && !steered && !engine.polled_count);
	require(!acceld.stack.timers.count && !ids_in_use(&acceld.stack.flows));
	require(!acceld.run_state.stopping && !stat_get(stats, pool_files));
}
