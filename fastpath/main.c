/* accel-fastpath: opens the port, gives up its privileges, and polls until acceld hangs up. */
#include <dirent.h>
#include <grp.h>
#include <linux/capability.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/message.h"
#include "fastpath/worker.h"

/* While busy, how soon we notice the doorbell of a program that is not being polled. */
#define EVENT_INTERVAL 50
#define LINK_INTERVAL_DOWN (5 * MILLISECOND)
#define LINK_INTERVAL_UP (200 * MILLISECOND)
#define THREAD_PATIENCE (10 * SECOND)
#define NOBODY 65534

static struct worker worker;
static sem_t thread_done;

static void flush_port(struct engine *engine)
{
	if (worker.has_port)
		port_flush(&worker.port, &engine->tx, engine->now);
}

static const struct engine_io io = { flush_port, link_catch_up, link_wake_program,
				     link_wake_slow_path };

static void drop_capabilities(int signal UNUSED)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { { 0 } };

	sys(SYS_capset, &header, none);
	sys(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	sem_post(&thread_done);
}

/* Capabilities belong to a thread, which alone can give them up, and DPDK has started its own. */
static bool drop_capabilities_of_all_threads(void)
{
	const struct sigaction action = { .sa_handler = drop_capabilities, .sa_flags = SA_RESTART };
	const struct timespec deadline = to_timespec(clock_now() + THREAD_PATIENCE);
	DIR *threads = opendir("/proc/self/task");
	bool done = threads && !sem_init(&thread_done, 0, 0) && !sigaction(SIGUSR1, &action, NULL);
	struct dirent *entry;

	while (done && (entry = readdir(threads))) {
		pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);

		if (thread && !tgkill(getpid(), thread, SIGUSR1))
			done = !sem_clockwait(&thread_done, CLOCK_MONOTONIC, &deadline);
	}
	if (threads)
		closedir(threads);
	return done;
}

static void drop_privileges(void)
{
	if (!geteuid() && (setgroups(0, NULL) || setresgid(NOBODY, NOBODY, NOBODY) ||
			   setresuid(NOBODY, NOBODY, NOBODY)))
		fputs("accel-fastpath: cannot become the user nobody; running as root\n", stderr);
	if (drop_capabilities_of_all_threads())
		return;
	link_report(LINK_FAILED, "the fast path cannot give up its capabilities; mount /proc");
	exit(EXIT_FAILURE);
}

static void watch_link(void)
{
	static uint64_t next_check;
	struct port *port = &worker.port;
	bool was_started = port->started;

	if (likely(worker.engine.now < next_check))
		return;
	if (!port_watch_link(port, worker.engine.now))
		worker.stopping = true;
	if (port->started && !was_started)
		drop_privileges();
	stat_set(worker.engine.stats, link_up, port->link_up);
	next_check = worker.engine.now + (port->link_up ? LINK_INTERVAL_UP : LINK_INTERVAL_DOWN);
}

static bool serve_port(void)
{
	struct rx_frame frames[BURST];
	uint32_t count, total = 0;

	watch_link();
	if (unlikely(!worker.engine.tx.room))
		flush_port(&worker.engine);
	do {
		count = port_receive(&worker.port, frames);
		if (count)
			engine_receive(&worker.engine, frames, count);
		total += count;
	} while (count == BURST && total < TURN_FRAMES && worker.engine.rations_notices);
	return total;
}

static void run(void)
{
	struct engine *engine = &worker.engine;

	while (!worker.stopping) {
		bool worked;

		engine->now = clock_now();
		if (engine->now >= worker.next_event_check) {
			worker.next_event_check = engine->now + EVENT_INTERVAL;
			link_check_events(&worker);
		}
		engine->rations_notices = idle_takes_turns(&worker);
		/* Replies first: the other host can then work while this one does. */
		worked = engine_serve(engine);
		engine_flush(engine);
		if (worker.has_port && serve_port()) {
			engine_serve(engine);
			engine_flush(engine);
			worked = true;
		}
		worked |= notices_waiting(&engine->notices) > 0;
		if (worked)
			idle_found_work(&worker);
		else if (!worker.stopping)
			idle_wait(&worker);
	}
}

int main(int argc, char **argv)
{
	char devargs[LINK_TEXT_MAX];
	struct core *core;

	if (argc == 2 && !strcmp(argv[1], "--version"))
		return puts("accel-fastpath " ACCEL_VERSION) < 0;
	core = argc == 1 ? link_start(&worker, devargs) : NULL;
	if (!core) {
		bool help = argc == 2 && !strcmp(argv[1], "--help");

		fputs("accel-fastpath: started by acceld of the same version, not by hand; see "
		      "acceld --help\n",
		      help ? stdout : stderr);
		return help ? EXIT_SUCCESS : EXIT_FAILURE;
	}
	engine_init(&worker.engine, core, &io);
	core_make_resident(core);
	/* Naps of 20 microseconds would otherwise last 70. */
	prctl(PR_SET_TIMERSLACK, 1000, 0, 0, 0);

	worker.has_port = devargs[0];
	if (worker.has_port && !port_open(&worker.port, devargs, core)) {
		link_report(LINK_FAILED, worker.port.error);
		return EXIT_FAILURE;
	}
	if (!worker.has_port || worker.port.started)
		drop_privileges();
	stat_set(worker.engine.stats, port_huge_pages, worker.port.huge_pages);
	worker.engine.checksum_offload = worker.port.tx_checksums;
	worker.engine.joins_runs = worker.port.packet_socket;
	link_report(LINK_READY, "");
	run();
	if (worker.has_port)
		port_close(&worker.port);
	return EXIT_SUCCESS;
}
