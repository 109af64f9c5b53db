/*
 * Checked traffic between two processes, from threads and from forked children.
 *
 * Each process has a thread for each style of waiting, called a lane. A lane opens a few
 * connections to its counterpart, plays some turns on them, and closes them, again and again. The
 * two sides draw the turns' sizes from the same seed, and each decides for itself who does the
 * work.
 */
#include "pump.h"

#include <getopt.h>
#include <sched.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/wait.h>

static const char usage[] =
	"usage: socket-stress [OPTION]... SEED\n"
	"Sends checked traffic until its standard input ends, and fails if a byte is lost,\n"
	"repeated or out of order, or if a connection stalls. Preload the shim with\n"
	"ACCEL_TAKEOVER=random:SEED, in a network namespace of its own.\n"
	"\n" PLACEMENT_USAGE;

static const struct option options[] = { PLACEMENT_OPTIONS, { 0 } };

enum {
	TURNS = 30,		  /* in the life of a connection */
	MOST_ON_A_NETWORK = 40000 /* bytes in a message, since a lossy path is slow */
};

enum side {
	CLIENT,
	SERVER
};

static struct lane {
	struct listener listener;
	struct bundle bundles[2]; /* by side */
	_Atomic long turns, turns_in_children, bytes;
	_Atomic bool over;
	_Atomic int sides_finished;
} * lanes;

static _Atomic long *stopping;
static uint64_t seed;
static enum side side;

struct turn {
	struct bundle *bundle;
	int exchanges; /* of a request and its reply. With 0, both sides send at once. */
	struct job send, receive;
	bool dawdles;
};

/* The turn of each lane in this process. A task and a child get only an int as their argument. */
static struct turn turns[STYLES];

static size_t draw(uint64_t *state, size_t limit)
{
	*state = *state * 6364136223846793005u + 1442695040888963407u;
	return (*state >> 33) % limit;
}

static size_t draw_size(uint64_t *state)
{
	/* The largest is more than a ring holds. */
	static const size_t limits[] = { 1, 30, 30, 30, 2000, 2000, 2000, 40000, 40000, 600000 };
	size_t limit = limits[draw(state, COUNT(limits))];

	return 1 + draw(state, placement.peer_namespace ? MIN(limit, MOST_ON_A_NETWORK) : limit);
}

/* The size of the calls that move @total bytes. It keeps their number small. */
static size_t draw_piece(uint64_t *state, size_t total)
{
	size_t least = total / (1 + draw(state, 30)), size = draw_size(state);

	return MAX(least, size);
}

static struct turn draw_turn(struct bundle *bundle, uint64_t *common, uint64_t *own)
{
	size_t sizes[2];

	sizes[CLIENT] = draw_size(common);
	sizes[SERVER] = draw_size(common);
	size_t budget = placement.peer_namespace ? MOST_ON_A_NETWORK : 200000;
	size_t most = MIN(40, 1 + budget / MAX(sizes[CLIENT], sizes[SERVER]));
	struct turn turn = {
		.bundle = bundle,
		.exchanges = draw(common, 3) ? 1 + (int)draw(common, most) : 0,
	};

	for (int i = 0; !turn.exchanges && i < 2; i++)
		sizes[i] *= most;
	turn.dawdles = draw(own, 4);
	turn.send.bytes[OUT] = sizes[side];
	turn.send.piece = draw_piece(own, sizes[side]);
	turn.receive.bytes[IN] = sizes[!side];
	turn.receive.piece = draw_piece(own, sizes[!side]);
	return turn;
}

static long call_send(int lane)
{
	pump(turns[lane].bundle, turns[lane].send);
	return 0;
}

static long call_receive(int lane)
{
	/* When CPUs are short, a reader that waits at once sleeps, and its bytes avoid the ring. */
	for (int i = 0; turns[lane].dawdles && i < 2; i++)
		sched_yield();
	pump(turns[lane].bundle, turns[lane].receive);
	return 0;
}

static long call_play(int lane)
{
	const struct turn *turn = &turns[lane];

	for (int i = 0; i < 2 * turn->exchanges; i++)
		(i % 2 == (int)side ? call_send : call_receive)(lane);
	if (turn->exchanges)
		return 0;
	if (turn->bundle->style == BLOCKING) {
		struct task *sender = task_start(call_send, lane);

		call_receive(lane);
		return task_finish(sender);
	}
	struct job both = turn->send;

	both.bytes[IN] = turn->receive.bytes[IN];
	both.piece = MAX(both.piece, turn->receive.piece);
	pump(turn->bundle, both);
	return 0;
}

static pid_t in_child(task_call *call, int lane)
{
	pid_t child = must(fork());

	if (child == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		_exit((int)call(lane));
	}
	return child;
}

static long call_nothing(int lane)
{
	(void)lane;
	return 0;
}

static void play_turn(int lane, bool may_fork, uint64_t *own)
{
	bool can_split = !turns[lane].exchanges && pump_can_split(turns[lane].bundle);
	size_t who = may_fork ? draw(own, 16) : 7 + draw(own, 9);

	if (who < 2) {
		child_finish(in_child(call_play, lane));
		lanes[lane].turns_in_children++;
	} else if (who < 6 && can_split) {
		pid_t child = in_child(who % 2 ? call_send : call_receive, lane);

		(who % 2 ? call_receive : call_send)(lane);
		child_finish(child);
		lanes[lane].turns_in_children++;
	} else if (who == 6) {
		pid_t child = in_child(call_nothing, lane);

		call_play(lane);
		child_finish(child);
	} else if (who < 11 && can_split) {
		struct task *receiver = task_start(call_receive, lane);

		call_send(lane);
		task_finish(receiver);
	} else if (who == 11) {
		task_finish(task_start(call_play, lane));
	} else {
		call_play(lane);
	}
	lanes[lane].turns++;
}

static int open_end(struct listener listener)
{
	if (placement.tested_connects)
		return side == CLIENT ? tested_connect(listener.address) : peer_accept(listener.fd);
	return side == CLIENT ? peer_connect(listener.address) : tested_accept(listener.fd);
}

/* Returns false when it is time to stop. The client decides, and connects once more to say so. */
static bool open_bundle(struct lane *lane, struct bundle *bundle)
{
	if (side == CLIENT && *stopping && lane->turns)
		lane->over = true;
	for (int i = 0; i < LINKS; i++)
		bundle->links[i] = (struct link){ .fd = open_end(lane->listener) };
	pump_prepare(bundle);
	return !lane->over;
}

/* The client closes first, and the server sees that no byte is left over. */
static void close_bundle(struct lane *lane, struct bundle *bundle)
{
	for (struct link *link = bundle->links; link < bundle->links + LINKS; link++) {
		lane->bytes += (long)link->moved[IN];
		if (side == SERVER)
			expect_end(link->fd);
		must(close(link->fd));
	}
	if (bundle->set >= 0)
		must(close(bundle->set));
}

static long call_run_lane(int index)
{
	struct lane *lane = &lanes[index];
	struct bundle *bundle = &lane->bundles[side];
	uint64_t common = (seed * STYLES + index) * 0x9e3779b97f4a7c15u, own = ~common + side;

	bundle->style = index;
	while (open_bundle(lane, bundle)) {
		/* A connection that a child has used stays with the kernel for a while. */
		bool may_fork = draw(&own, 4) == 0;

		for (int turn = 0; turn < TURNS; turn++) {
			turns[index] = draw_turn(bundle, &common, &own);
			play_turn(index, may_fork, &own);
		}
		close_bundle(lane, bundle);
	}
	lane->sides_finished++;
	return 0;
}

static void run_side(int which)
{
	struct task *tasks[STYLES];

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	side = which;
	for (int i = 0; i < STYLES; i++)
		tasks[i] = task_start(call_run_lane, i);
	for (int i = 0; i < STYLES; i++) {
		while (lanes[i].sides_finished < 2)
			usleep(10000);
		task_finish(tasks[i]);
	}
}

static _Noreturn void fail_stalled(int index)
{
	for (int i = 0; i < LINKS; i++) {
		const struct link *client = &lanes[index].bundles[CLIENT].links[i];
		const struct link *server = &lanes[index].bundles[SERVER].links[i];

		print_error("the server has read %zu of %zu bytes, and the client %zu of %zu\n",
			    server->moved[IN], client->moved[OUT], client->moved[IN],
			    server->moved[OUT]);
	}
	fail_at(HERE, "the lane of style %d has stalled after %ld turns", index,
		lanes[index].turns);
}

/* Returns whether any lane is still running. */
static bool check_lanes(void)
{
	static long last_turns[STYLES];
	static int64_t last_moved[STYLES];
	bool running = false;

	for (int i = 0; i < STYLES; i++) {
		if (lanes[i].sides_finished == 2)
			continue;
		if (!last_moved[i] || lanes[i].turns != last_turns[i])
			last_moved[i] = now_ms();
		else if (now_ms() - last_moved[i] > 2 * WAIT_LIMIT_MS)
			fail_stalled(i);
		last_turns[i] = lanes[i].turns;
		running = true;
	}
	return running;
}

int main(int argc, char **argv)
{
	char *end = NULL;
	int option;

	while (placement_take_option(option = getopt_long(argc, argv, "", options, NULL)))
		continue;
	if (option == -1 && optind == argc - 1)
		seed = strtoull(argv[optind], &end, 10);
	if (!end || end == argv[optind] || *end) {
		(void)fputs(usage, stderr);
		return EXIT_USAGE;
	}
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	placement_settle();
	stopping = shared_counter();
	lanes = shared_memory(STYLES * sizeof(*lanes));
	for (int i = 0; i < STYLES; i++)
		lanes[i].listener =
			placement.tested_connects ? peer_listener() : tested_listener(BACKLOG);
	const pid_t sides[] = { child_start(run_side, CLIENT), child_start(run_side, SERVER) };

	while (check_lanes()) {
		struct pollfd input = { .fd = *stopping ? -1 : STDIN_FILENO, .events = POLLIN };
		siginfo_t death = { 0 };

		if (must(poll(&input, 1, 20)) && must(read(STDIN_FILENO, &(char){ 0 }, 1)) == 0)
			*stopping = 1;
		must(waitid(P_ALL, 0, &death, WEXITED | WNOHANG | WNOWAIT));
		if (death.si_pid && death.si_status)
			child_finish(death.si_pid);
	}
	child_finish(sides[CLIENT]);
	child_finish(sides[SERVER]);
	for (int i = 0; i < STYLES; i++)
		printf("style %d: %ld turns, %ld in children, %ld bytes\n", i, lanes[i].turns,
		       lanes[i].turns_in_children, lanes[i].bytes);
	return EXIT_SUCCESS;
}
