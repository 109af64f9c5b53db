/* Faults that the input can inject around a host: stalls, lost routes, limits, a dead fast path. */
#include "tests/fuzz/harness/remote.h"

void world_calm(void)
{
	struct host *host = world.host;

	host->netdev_stalled = host->slow_path_held = host->neighbours_unknown = false;
	host->kernel_rebuilds = true;
	world.at_limit = world.steering_fails = false;
	host->stack.flows.limit = MAX_FLOWS;
	for (uint32_t index = 0; index < HOST_APPS; index++) {
		if (host->apps[index])
			host->apps[index]->program.endpoints.limit = MAX_ENDPOINTS;
	}
	world_settle();
}

void world_wait(void)
{
	/* To the next deadline, or for any time. */
	world_pass(take_one_in(2) ? min_of(host_idle_time(world.host), 200 * SECOND)
				  : take_duration());
	world_calm();
}

static void report_neighbour(void)
{
	uint8_t station = FIRST_STATION + take_below(2);
	const struct address address = world_address(station, take_one_in(2));
	const struct mac mac = station_mac(station);

	stack_neighbour(&world.host->stack, 0, &address, take_one_in(2) ? NULL : &mac);
}

static void change_routes(void)
{
	static const uint32_t mtus[] = { NETDEV_MTU, 1400, 1280, 576, 68, 9000 };
	static const enum route_kind ways[] = { ROUTE_NETDEV, ROUTE_NETDEV, ROUTE_NONE,
						ROUTE_ELSEWHERE };

	world.mtu = take_from(mtus);
	world.way = take_from(ways);
	world.by_gateway = take_one_in(2);
	stack_routes_changed(&world.host->stack);
}

static void reach_limit(struct host *host)
{
	struct app *app = host->apps[take_below(3)];
	struct id_alloc *ids = app ? &app->program.endpoints : &host->stack.flows;

	ids->limit = ids->highest + 1;
	world.at_limit = true;
	world.steering_fails = take_one_in(3);
}

/* The fast path may die while it holds a flow's lock. */
static void kill_fast_path(struct host *host)
{
	world_deliver();
	host->shm->flows[take8() % (host->stack.flows.highest + 1)].lock.owner = LOCK_FAST;
	host_restart_fast_path(host);
}

void world_trouble(void)
{
	struct host *host = world.host;

	switch (take_below(10)) {
	case 0:
		host->netdev_stalled = !host->netdev_stalled;
		break;
	case 1:
		host->slow_path_held = !host->slow_path_held;
		break;
	case 2:
		host->neighbours_unknown = true;
		break;
	case 3:
		report_neighbour();
		break;
	case 4:
		host->kernel_rebuilds = false;
		break;
	case 5:
		kill_fast_path(host);
		break;
	case 6:
		change_routes();
		break;
	case 7:
		host->engine.checksum_offload = host->shm->partial_checksums = true;
		break;
	case 8:
		reach_limit(host);
		break;
	default:
		stack_shed_port(&host->stack);
	}
}
