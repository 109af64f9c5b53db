/*
 * nftables sends a notification of a change before the command that made it returns. The
 * notification raises SIGIO, whose handler runs before acceld can look at a SYN that was sent
 * afterwards. So one counter tells whether the last reading of the rules is current. The event loop
 * would be a round late, and a read of the socket would cost each connection a system call.
 *
 * Legacy iptables sends no notifications, and is read again when the last reading is too old.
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

/* How long open connections may stay accelerated after a rule has come with no notification. */
#define WATCH_INTERVAL (250 * MILLISECOND)

/*
 * How often rules are read while there are any. They can vanish with no notification, along with
 * the device or the process that they belong to.
 */
#define RECHECK_INTERVAL SECOND

/*
 * After a reading that used LONG_READING of CPU time or more, the next waits this many times as
 * long. That bounds the cost of a large rule set that keeps changing.
 */
#define REST_FACTOR 20
#define LONG_READING (2 * MILLISECOND)

/* All firewalls share SIGIO, so each compares this count with the one that it has seen. */
static atomic_uint signal_count;

static void on_signal(int number UNUSED)
{
	atomic_fetch_add(&signal_count, 1);
}

static bool was_signalled(const struct firewall *firewall)
{
	return atomic_load(&signal_count) != firewall->signals_seen;
}

/* Empties the socket. The count is read first, so any later notification raises it again. */
static void take_notifications(struct watch *events)
{
	struct firewall *firewall = container_of(events, struct firewall, nftables.events);

	firewall->signals_seen = atomic_load(&signal_count);
	while (recv(events->fd, NULL, 0, MSG_TRUNC) >= 0 || errno == ENOBUFS)
		;
	firewall->nftables.changed = true;
}

static int subscribe(struct firewall *firewall)
{
	const struct f_owner_ex owner = { F_OWNER_TID, gettid() };
	int fd = nftables_subscribe(), error;

	if (fd < 0)
		return fd;
	if (!fcntl(fd, F_SETOWN_EX, &owner) && !fcntl(fd, F_SETFL, O_NONBLOCK | O_ASYNC) &&
	    loop_add(&firewall->nftables.events, fd, take_notifications))
		return 0;
	error = errno;
	close(fd);
	firewall->nftables.events.fd = -1;
	return -error;
}

/*
 * Whether nftables is a module that is not loaded. The module appears in /sys/module before it can
 * take its first rule.
 */
static bool nftables_is_absent(const struct firewall *firewall)
{
	return firewall->nftables.events.fd < 0 && !firewall->nftables.built_in &&
	       access("/sys/module/nf_tables", F_OK) && errno == ENOENT;
}

static enum filters read_nftables(struct firewall *firewall)
{
	int result;

	if (nftables_is_absent(firewall))
		return FILTERS_NONE;
	result = firewall->nftables.events.fd < 0 ? subscribe(firewall) : 0;
	if (!result)
		return nftables_read(firewall->netfilter, &firewall->nftables.evidence);
	/* This kernel has no netlink for netfilter at all. */
	if (result == -EPROTONOSUPPORT) {
		firewall->nftables.built_in = false;
		return FILTERS_NONE;
	}
	firewall->nftables.evidence = (struct evidence){ "the rules of nftables", -result };
	return FILTERS_UNKNOWN;
}

/*
 * Whether to read the rules now. To see late that rules have gone costs only speed, so that can
 * wait. To see late that they have come would open a port.
 */
static bool nftables_is_due(const struct firewall *firewall, uint64_t now, bool polling)
{
	if (firewall->nftables.found == FILTERS_NONE)
		return firewall->nftables.changed || (polling && firewall->nftables.events.fd < 0);
	return now >= (firewall->nftables.changed ? firewall->nftables.rested_at
						  : firewall->nftables.recheck_at);
}

static uint64_t cpu_time(void)
{
	struct timespec used;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
	return (uint64_t)used.tv_sec * SECOND + (uint64_t)used.tv_nsec / 1000;
}

static void refresh_nftables(struct firewall *firewall)
{
	uint64_t start = clock_now(), used = cpu_time(), rest;

	firewall->nftables.changed = false;
	firewall->nftables.found = read_nftables(firewall);
	used = cpu_time() - used;
	rest = used >= LONG_READING ? used * REST_FACTOR : 0;
	firewall->nftables.rested_at = start + rest;
	firewall->nftables.recheck_at = start + max_of(rest, RECHECK_INTERVAL);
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

static void explain(const struct firewall *firewall)
{
	const struct evidence *evidence = firewall->nftables.found == firewall->overall
						  ? &firewall->nftables.evidence
						  : &firewall->iptables.evidence;

	if (firewall->overall == FILTERS_NONE)
		log_line("the firewall has no rules now, so all connections can be accelerated");
	else if (firewall->overall == FILTERS_PRESENT)
		log_line("the firewall has rules (%s), so connections stay with the kernel unless "
			 "they are listed; list them with allow-in and allow-out",
			 evidence->text);
	else
		log_line("cannot read %s: %s, so connections stay with the kernel unless allow-in "
			 "or "
			 "allow-out lists them; %s",
			 evidence->text, strerror(evidence->error), remedy_for(evidence->error));
}

static void update_overall(struct firewall *firewall)
{
	enum filters before = firewall->overall;

	firewall->overall = max_of(firewall->nftables.found, firewall->iptables.found);
	stat_set(firewall->gauges, firewall_nftables, firewall->nftables.found == FILTERS_PRESENT);
	stat_set(firewall->gauges, firewall_iptables, firewall->iptables.found == FILTERS_PRESENT);
	stat_set(firewall->gauges, firewall_unreadable,
		 firewall->nftables.found == FILTERS_UNKNOWN ||
			 firewall->iptables.found == FILTERS_UNKNOWN);
	firewall->rules_appeared |= before == FILTERS_NONE && firewall->overall != FILTERS_NONE;
	if (firewall->overall != before)
		explain(firewall);
}

enum filters firewall_now(struct firewall *firewall)
{
	uint64_t now = clock_now();
	bool polling = now - firewall->iptables.read_at >= FILTERS_LAG, due;

	if (!firewall->gauges)
		return FILTERS_NONE;
	if (was_signalled(firewall))
		take_notifications(&firewall->nftables.events);
	due = nftables_is_due(firewall, now, polling);
	if (due)
		refresh_nftables(firewall);
	if (polling) {
		firewall->iptables.read_at = now;
		firewall->iptables.found =
			iptables_read(&firewall->iptables.reader, &firewall->iptables.evidence);
	}
	if (due || polling)
		update_overall(firewall);
	return firewall->overall;
}

uint64_t firewall_serve(struct firewall *firewall, uint64_t now, bool polls)
{
	polls &= firewall->overall == FILTERS_NONE;
	if (was_signalled(firewall) ||
	    (firewall->nftables.changed && nftables_is_due(firewall, now, false)) ||
	    (polls && now >= firewall->iptables.read_at + WATCH_INTERVAL))
		firewall_now(firewall);
	return min_of(polls ? firewall->iptables.read_at + WATCH_INTERVAL : NEVER,
		      firewall->nftables.changed ? firewall->nftables.rested_at : NEVER);
}

bool firewall_rules_appeared(struct firewall *firewall)
{
	bool was = firewall->rules_appeared;

	firewall->rules_appeared = false;
	return was;
}

bool firewall_start(struct firewall *firewall, struct nfnetlink *netfilter, struct stats *stats)
{
	const struct sigaction action = { .sa_handler = on_signal, .sa_flags = SA_RESTART };
	struct utsname system;
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGIO);
	if (sigaction(SIGIO, &action, NULL) || sigprocmask(SIG_UNBLOCK, &signals, NULL) ||
	    uname(&system))
		return false;
	firewall->netfilter = netfilter;
	firewall->gauges = stats;
	iptables_init(&firewall->iptables.reader);
	firewall->nftables.events.fd = -1;
	firewall->nftables.built_in = nftables_may_be_built_in("", system.release);
	firewall->nftables.changed = true;
	return true;
}
