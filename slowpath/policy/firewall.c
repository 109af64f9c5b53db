/*
 * nftables announces a change before the command that made it returns. The announcement raises
 * SIGIO, whose handler runs before we can look at a SYN that was sent afterwards. So one flag tells
 * whether our knowledge is current, where the event loop would be a round late, and a read of the
 * socket would cost each connection a system call.
 *
 * Legacy iptables announces nothing, and is read again when the last look is too old.
 */
#include "slowpath/policy/firewall.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "common/base/log.h"
#include "slowpath/policy/firewall_readers.h"
#include "slowpath/util/loop.h"

/* How long open connections may outlast a rule that is not announced. */
#define WATCH_INTERVAL (250 * MILLISECOND)

/* Rules also go unannounced, with the device or the process that they belong to. */
#define RECHECK_INTERVAL SECOND

/* A large rule set that keeps changing gets at most one part in so many of our time. */
#define READING_SHARE 20
#define LONG_READING (2 * MILLISECOND)

static struct stats *gauges;
static volatile sig_atomic_t announced;
static bool closing;
static enum filters overall;

static struct {
	enum filters found;
	struct evidence evidence;
	struct watch events;
	bool built_in, changed;
	uint64_t rested_at, recheck_at;
} nftables = { .events.fd = -1 };

static struct {
	enum filters found;
	struct evidence evidence;
	uint64_t read_at;
} iptables;

static void on_signal(int number UNUSED)
{
	announced = true;
}

/* In this order, so that whatever the next reading misses raises the signal again. */
static void take_announcements(struct watch *events)
{
	announced = false;
	while (recv(events->fd, NULL, 0, MSG_TRUNC) >= 0 || errno == ENOBUFS)
		;
	nftables.changed = true;
}

static int subscribe(void)
{
	const struct f_owner_ex owner = { F_OWNER_TID, gettid() };
	int fd = nftables_subscribe(), error;

	if (fd < 0)
		return fd;
	if (!fcntl(fd, F_SETOWN_EX, &owner) && !fcntl(fd, F_SETFL, O_NONBLOCK | O_ASYNC) &&
	    loop_add(&nftables.events, fd, take_announcements))
		return 0;
	error = errno;
	close(fd);
	nftables.events.fd = -1;
	return -error;
}

/* Until the module comes. It shows there before it can take its first rule. */
static bool nftables_is_absent(void)
{
	return nftables.events.fd < 0 && !nftables.built_in &&
	       access("/sys/module/nf_tables", F_OK) && errno == ENOENT;
}

static enum filters read_nftables(void)
{
	int result;

	if (nftables_is_absent())
		return FILTERS_NONE;
	result = nftables.events.fd < 0 ? subscribe() : 0;
	if (!result)
		return nftables_read(&nftables.evidence);
	/* This kernel has no netlink for netfilter at all. */
	if (result == -EPROTONOSUPPORT) {
		nftables.built_in = false;
		return FILTERS_NONE;
	}
	nftables.evidence = (struct evidence){ "the rules of nftables", -result };
	return FILTERS_UNKNOWN;
}

/* To be late in seeing rules go costs only speed. To be late in seeing them come opens a port. */
static bool nftables_is_due(uint64_t now, bool polling)
{
	if (nftables.found == FILTERS_NONE)
		return nftables.changed || (polling && nftables.events.fd < 0);
	return now >= (nftables.changed ? nftables.rested_at : nftables.recheck_at);
}

static uint64_t cpu_time(void)
{
	struct timespec used;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
	return (uint64_t)used.tv_sec * SECOND + (uint64_t)used.tv_nsec / 1000;
}

static void refresh_nftables(void)
{
	uint64_t start = clock_now(), used = cpu_time(), rest;

	nftables.changed = false;
	nftables.found = read_nftables();
	used = cpu_time() - used;
	rest = used >= LONG_READING ? used * READING_SHARE : 0;
	nftables.rested_at = start + rest;
	nftables.recheck_at = start + max_of(rest, RECHECK_INTERVAL);
}

static const char *remedy_for(int error)
{
	switch (error) {
	case EPERM:
		return "give acceld CAP_NET_ADMIN";
	case EACCES:
		return "run acceld as root, or give it CAP_DAC_READ_SEARCH";
	case EAFNOSUPPORT:
		return "allow acceld netlink, IPv4 and IPv6 sockets";
	case ENOENT:
		return "mount /proc";
	default:
		return "acceld will try again";
	}
}

static void explain(void)
{
	const struct evidence *evidence =
		nftables.found == overall ? &nftables.evidence : &iptables.evidence;

	if (overall == FILTERS_NONE)
		log_line("the firewall has no rules now, so all connections can be accelerated");
	else if (overall == FILTERS_PRESENT)
		log_line("the firewall has rules (%s), so connections stay with the kernel unless "
			 "they are listed; list them with allow-in and allow-out",
			 evidence->text);
	else
		log_line("cannot read %s: %s, so connections stay with the kernel unless allow-in "
			 "or "
			 "allow-out lists them; %s",
			 evidence->text, strerror(evidence->error), remedy_for(evidence->error));
}

static void conclude(void)
{
	enum filters before = overall;

	overall = max_of(nftables.found, iptables.found);
	stat_set(gauges, firewall_nftables, nftables.found == FILTERS_PRESENT);
	stat_set(gauges, firewall_iptables, iptables.found == FILTERS_PRESENT);
	stat_set(gauges, firewall_unreadable,
		 nftables.found == FILTERS_UNKNOWN || iptables.found == FILTERS_UNKNOWN);
	closing |= before == FILTERS_NONE && overall != FILTERS_NONE;
	if (overall != before)
		explain();
}

enum filters firewall_now(void)
{
	uint64_t now = clock_now();
	bool polling = now - iptables.read_at >= FILTERS_LAG, due;

	if (!gauges)
		return FILTERS_NONE;
	if (announced)
		take_announcements(&nftables.events);
	due = nftables_is_due(now, polling);
	if (due)
		refresh_nftables();
	if (polling) {
		iptables.read_at = now;
		iptables.found = iptables_read(&iptables.evidence);
	}
	if (due || polling)
		conclude();
	return overall;
}

uint64_t firewall_serve(uint64_t now, bool watchful)
{
	watchful &= overall == FILTERS_NONE;
	if (announced || (nftables.changed && nftables_is_due(now, false)) ||
	    (watchful && now >= iptables.read_at + WATCH_INTERVAL))
		firewall_now();
	return min_of(watchful ? iptables.read_at + WATCH_INTERVAL : NEVER,
		      nftables.changed ? nftables.rested_at : NEVER);
}

bool firewall_take_closing(void)
{
	bool was = closing;

	closing = false;
	return was;
}

bool firewall_start(struct stats *stats)
{
	const struct sigaction action = { .sa_handler = on_signal, .sa_flags = SA_RESTART };
	struct utsname system;
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGIO);
	if (sigaction(SIGIO, &action, NULL) || sigprocmask(SIG_UNBLOCK, &signals, NULL) ||
	    uname(&system))
		return false;
	gauges = stats;
	nftables.built_in = nftables_may_be_built_in("", system.release);
	nftables.changed = true;
	return true;
}
