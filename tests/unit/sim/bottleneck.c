/* The congestion control algorithms at a bottleneck. Each test prints the figures that it judges.
 */
#include <inttypes.h>

#include "tests/unit/sim/traffic.h"

/* Headers and framing leave 0.941 of a link for payload. */
#define FULL 0.90
#define FAIR 0.95

#define INCAST_FLOWS 100

static const struct network data_centre = {
	.bottleneck = { .megabits = 10000, .buffer = MIB, .mark_above = 100 * KIB },
	.senders = 10,
	.sender_megabits = 10000,
	.round_trip = 100,
};

static const enum congestion rate_based[] = { CONGESTION_DCTCP, CONGESTION_TIMELY };

#define for_each_rate_based(id) \
	for (const enum congestion *id = rate_based; id < rate_based + ARRAY_SIZE(rate_based); id++)

/*
 * Under the sanitizers the runs are too short for flows to settle. Every byte and every leak is
 * still checked there, but not the figures, which do not depend on the build.
 */
#define SHORTENING (SANITIZED ? 8 : 1)
#define judge(condition) require((condition) || SANITIZED)

static struct figures run_for(struct traffic *traffic, uint32_t milliseconds)
{
	return traffic_run(traffic, milliseconds * MILLISECOND / SHORTENING);
}

/*
 * With few flows the senders get faster lines, so that the switch is the bottleneck even for one
 * flow.
 */
static struct traffic *start(uint32_t flows, enum congestion congestion, uint64_t seed)
{
	struct network network = data_centre;
	struct traffic *traffic;

	if (flows < network.senders) {
		network.senders = flows;
		network.sender_megabits = 25000;
	}
	traffic = traffic_create(&network, congestion, seed);
	traffic_add_flows(traffic, flows);
	return traffic;
}

/* Lets the flows settle for @settle_ms, and then measures for @measure_ms. */
static struct figures measure(struct traffic *traffic, uint32_t settle_ms, uint32_t measure_ms)
{
	struct figures figures;

	run_for(traffic, settle_ms);
	figures = run_for(traffic, measure_ms);
	print_message(
		"# %-6s %3u flows: goodput %.3f, fairness %.3f, last flow %.2f, queue %4u KiB "
		"(p99 %4u), %" PRIu64 " drops, %" PRIu64 " reports/s\n",
		congestion_name(traffic->apps[0]->settings.congestion), traffic->count,
		figures.goodput, figures.fairness, figures.newest, figures.median_queue / KIB,
		figures.p99_queue / KIB, figures.drops,
		figures.reports * 1000 * SHORTENING / measure_ms);
	return figures;
}

static struct figures finish(struct traffic *traffic, uint32_t settle_ms, uint32_t measure_ms)
{
	struct figures figures = measure(traffic, settle_ms, measure_ms);

	traffic_destroy(traffic);
	return figures;
}

static void run_incast(uint64_t seed)
{
	struct figures cubic = finish(start(INCAST_FLOWS, CONGESTION_CUBIC, seed), 20, 50);

	judge(cubic.goodput >= FULL);
	for_each_rate_based(id)
	{
		struct figures figures = finish(start(INCAST_FLOWS, *id, seed), 100, 150);

		judge(figures.goodput >= FULL && figures.fairness >= FAIR);
		judge(figures.median_queue < cubic.median_queue / 3 && !figures.drops);
	}
}

TEST(an_incast_fills_the_link_fairly_with_a_short_queue)
{
	for_each_seed(SANITIZED ? 1 : 2, run_incast);
}

static void run_few(uint64_t seed)
{
	static const uint32_t counts[] = { 1, 2, 20 };

	for_each_rate_based(id)
	{
		for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
			struct figures figures = finish(start(counts[i], *id, seed), 100, 60);

			judge(figures.goodput >= FULL && figures.fairness >= FAIR);
			judge(figures.median_queue < 200 * KIB && !figures.drops);
		}
	}
}

TEST(a_few_flows_fill_the_link_fairly_with_a_short_queue)
{
	for_each_seed(1, run_few);
}

static void run_late(uint64_t seed)
{
	for_each_rate_based(id)
	{
		struct traffic *traffic = start(20, *id, seed);
		struct figures figures;

		run_for(traffic, 50);
		traffic_add_flows(traffic, 1);
		figures = finish(traffic, 300, 50);
		judge(figures.goodput >= FULL && figures.newest > 0.7 && figures.newest < 1.4);
	}
}

TEST(a_flow_that_joins_behind_a_queue_comes_close_to_its_share)
{
	for_each_seed(1, run_late);
}

static bool is_paced(struct traffic *traffic)
{
	return sock_info(traffic->transfers[0].sender).tcpi_pacing_rate != UINT64_MAX;
}

static void run_ending(uint64_t seed)
{
	for_each_rate_based(id)
	{
		struct traffic *traffic = start(20, *id, seed);
		struct figures figures;

		run_for(traffic, 20);
		judge(is_paced(traffic));
		for (uint32_t flow = 1; flow < traffic->count; flow++)
			traffic_throttle(traffic, flow, NEVER);
		judge(measure(traffic, 60, 20).goodput >= FULL);

		/*
		 * Throttle to 1.3 Gbit/s: TIMELY still paces a flow that fills its own host's line.
		 */
		traffic_throttle(traffic, 0, 100);
		figures = measure(traffic, 40, 100);
		judge(figures.goodput > 0.13 && !is_paced(traffic) && !figures.reports);
		/* Each sender's slow path wakes only to check its retransmission timers. */
		judge(figures.slow_path_rounds <= traffic->count);
		traffic_destroy(traffic);
	}
}

TEST(when_congestion_ends_a_flow_takes_the_link_and_leaves_the_slow_path_alone)
{
	for_each_seed(1, run_ending);
}

static void run_noisy(uint64_t seed)
{
	static const struct {
		uint32_t flows, longest_nap;
		double goodput;
	} cases[] = { { 100, 200, 0.85 }, { 2, 200, 0.75 }, { 2, 1000, 0.3 } };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct traffic *traffic = start(cases[i].flows, CONGESTION_TIMELY, seed);

		traffic->link.faults.longest_nap = cases[i].longest_nap;
		judge(finish(traffic, 100, 200).goodput >= cases[i].goodput);
	}
}

TEST(timely_does_not_take_the_pauses_of_hosts_for_a_queue)
{
	for_each_seed(1, run_noisy);
}

static void run_longer_route(uint64_t seed)
{
	struct traffic *traffic = start(2, CONGESTION_TIMELY, seed);

	run_for(traffic, 20);
	traffic->link.faults.delay += 100;
	judge(finish(traffic, 150, 50).goodput >= FULL);
}

TEST(timely_learns_that_the_route_has_become_longer)
{
	for_each_seed(1, run_longer_route);
}

static void run_unmarked(uint64_t seed)
{
	struct traffic *traffic = start(20, CONGESTION_DCTCP, seed);
	struct figures figures;

	traffic->link.stations[0].down.mark_above = 0;
	figures = finish(traffic, 20, 50);
	judge(figures.goodput >= FULL && figures.drops < 400 && !figures.reports);
}

TEST(dctcp_is_reno_where_the_switch_does_not_mark)
{
	for_each_seed(1, run_unmarked);
}

static void run_one_line(uint64_t seed)
{
	struct network network = data_centre;
	struct traffic *traffic;
	struct figures figures;

	network.senders = 1;
	traffic = traffic_create(&network, CONGESTION_CUBIC, seed);
	traffic_add_flows(traffic, 20);
	run_for(traffic, 20);
	traffic_add_flows(traffic, 1);
	figures = finish(traffic, 20, 30);
	judge(figures.goodput >= FULL && figures.fairness >= FAIR && figures.newest > 0.7);
}

TEST(flows_are_served_round_robin_at_their_own_hosts_full_netdev)
{
	for_each_seed(1, run_one_line);
}

/* The bandwidth-delay product of 1 Gbit/s and 50 ms is 6.25 MB. */
static struct traffic *start_long_path(uint32_t buffer, uint64_t seed)
{
	const struct network network = { { 1000, buffer }, 1, 10000, 50 * MILLISECOND };
	struct traffic *traffic = traffic_create(&network, CONGESTION_CUBIC, seed);

	traffic_add_flows(traffic, 1);
	return traffic;
}

static void run_long_path(uint64_t seed)
{
	judge(finish(start_long_path(6250000, seed), 2000, 3000).goodput >= FULL);
}

TEST(cubic_fills_a_long_fat_path)
{
	for_each_seed(1, run_long_path);
}

/* Slow start ends with more gaps than the receiver keeps, and a burst would overflow the queue. */
static void run_shallow_path(uint64_t seed)
{
	struct figures figures = finish(start_long_path(1500000, seed), 1500, 500);

	judge(figures.goodput >= 0.65 && !figures.timeouts);
}

TEST(cubic_recovers_from_slow_start_behind_a_short_queue)
{
	for_each_seed(1, run_shallow_path);
}
