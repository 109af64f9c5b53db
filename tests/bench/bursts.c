/* A light neighbour, such as a monitoring agent: it computes in short bursts, and sleeps between.
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "tests/bench/tool.h"

static uint64_t burst_us = 1000, percent = 5, seed = 1;
static const struct setting settings[] = {
	{ "--burst-us", &burst_us, 1, MILLION, "CPU time of one burst" },
	{ "--percent", &percent, 1, 50, "of one CPU, on average" },
	{ "--seed", &seed, 0, UINT32_MAX, "of the times between bursts" },
	{ NULL },
};

static uint64_t cpu_time(void)
{
	struct timespec time;

	must(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time), "clock_gettime");
	return (uint64_t)time.tv_sec * NANOSECONDS + (uint64_t)time.tv_nsec;
}

int main(UNUSED int argc, char **argv)
{
	uint64_t burst, period, due;

	read_options(argv, "Uses a share of a CPU in bursts, until it is killed.", settings);
	burst = 1000 * burst_us;
	period = burst * 100 / percent;
	srand48((long)seed);
	puts("running");
	fflush(stdout);
	for (due = nanoseconds_now();;) {
		uint64_t end = cpu_time() + burst;

		while (cpu_time() < end)
			continue;
		/* Half to one and a half periods, so that it keeps step with no timer of accel's.
		 */
		due += period / 2 + (uint64_t)(drand48() * (double)period);
		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME,
				&(struct timespec){ due / NANOSECONDS, due % NANOSECONDS }, NULL);
	}
}
