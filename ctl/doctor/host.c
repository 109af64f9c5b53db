/* The doctor's checks of the installation and of acceld. */
#include <errno.h>
#include <grp.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "ctl/ask.h"
#include "ctl/doctor/doctor.h"
#include "ctl/shim_path.h"

#define SEE_LOG "journalctl -u accel"
#define RAISE_USER_LIMIT "raise that limit in " CONFIG_FILE ", and reload accel"
#define ASK_FOR_ECN "sysctl net.ipv4.tcp_ecn=1  # on each host that connects; 1 or 2 on the others"
#define SEE_PROGRAMS "accelctl programs  # says whose they were"

static void examine_installation(struct doctor *doctor)
{
	struct utsname system;
	unsigned long major;
	char *rest;

	doctor->shim = shim_find();
	if (!doctor->shim.text[0]) {
		diagnose(doctor, BLOCKER, "no_shim", "there is no %s, and none beside accelctl",
			 INSTALLED_SHIM);
		prescribe(doctor, "reinstall accel");
	}
	if (uname(&system))
		return;
	major = strtoul(system.release, &rest, 10);
	if (major < 6 || (major == 6 && *rest == '.' && !strtoul(rest + 1, NULL, 10))) {
		diagnose(doctor, BLOCKER, "old_kernel", "this is Linux %s", system.release);
		prescribe(doctor, "use Linux 6.1 or later");
	}
}

static void explain_refusal(struct doctor *doctor, int error)
{
	struct stat status;
	const struct group *group = stat(doctor->socket, &status) ? NULL : getgrgid(status.st_gid);

	if (error != EACCES) {
		diagnose(doctor, BLOCKER, "no_daemon", "no acceld listens at %s: %s",
			 doctor->socket, strerror(error));
		prescribe(doctor, "systemctl start accel  # if it fails: acceld --check; " SEE_LOG);
		return;
	}
	diagnose(doctor, BLOCKER, "no_access", "this user may not use %s", doctor->socket);
	if (group && group->gr_gid)
		prescribe(doctor, "usermod --append --groups %s USER  # and log in again",
			  plain_word(group->gr_name, "GROUP"));
	else
		prescribe(doctor,
			  "run as root, or create the group accel, join it and restart acceld");
}

static void explain_silence(struct doctor *doctor, int error, uint32_t version)
{
	if (error == EPROTO) {
		diagnose(doctor, BLOCKER, "other_version",
			 "acceld is of another release: it speaks protocol %u, and accelctl %u",
			 version, PROTOCOL_VERSION);
		prescribe(doctor, "systemctl restart accel");
	} else {
		diagnose(doctor, BLOCKER, "no_answer", "acceld at %s does not answer: %s",
			 doctor->socket, strerror(error));
		prescribe(doctor, SEE_LOG);
	}
}

bool is_apart_from_daemon(const struct doctor *doctor, pid_t process)
{
	struct stat its, daemons;

	return !stat(PATH("/proc/%d/ns/net", process), &its) &&
	       !stat(PATH("/proc/%d/ns/net", doctor->daemon), &daemons) &&
	       its.st_ino != daemons.st_ino;
}

static void examine_state(struct doctor *doctor, const union reply *reply)
{
	if (reply->message.result == -ESHUTDOWN) {
		diagnose(doctor, BLOCKER, "drained",
			 "acceld has been drained, and takes no program");
		prescribe(doctor, "accelctl resume");
	} else if (reply->message.result) {
		diagnose(doctor, BLOCKER, "no_fast_path",
			 "acceld runs, but its fast path does not");
		prescribe(doctor, SEE_LOG);
	} else if (!stat_value(stats_of_reply(reply), STAT(link_up)) &&
		   !stat_value(stats_of_reply(reply), STAT(interfaces_unserved))) {
		diagnose(doctor, NOTE, "no_link",
			 "acceld has no port with a link, so it serves only connections inside "
			 "this host whose two ends are preloaded");
		prescribe(doctor, "set interface or port in " CONFIG_FILE ", or check the cable");
	}
	if (is_apart_from_daemon(doctor, getpid())) {
		diagnose(doctor, NOTE, "other_namespace",
			 "acceld is in another network namespace, and refuses programs from this "
			 "one");
		prescribe(doctor, "start an acceld in this one, with a --socket of its own");
	}
}

static void examine_interfaces(struct doctor *doctor, int daemon, struct stat_list stats)
{
	struct interface_report interface;

	for (uint32_t id = 0; ask_try_interface(daemon, id, &interface); id++) {
		const char *remedy = strstr(interface.why, "; ");

		if (!remedy)
			continue;
		diagnose(doctor, stat_value(stats, STAT(link_up)) ? NOTE : BLOCKER,
			 "interface_unserved", "%s is left to the kernel: %.*s", interface.name,
			 (int)(remedy - interface.why), interface.why);
		prescribe(doctor, "%s", remedy + strlen("; "));
	}
}

static void examine_firewall(struct doctor *doctor, struct stat_list stats)
{
	const char *cause = stat_value(stats, STAT(firewall_unreadable))
				    ? "acceld cannot read the firewall's rules"
			    : stat_value(stats, STAT(firewall_nftables)) ? "nftables has rules"
			    : stat_value(stats, STAT(firewall_iptables))
				    ? "legacy iptables has rules"
				    : NULL;

	doctor->has_allow_list = stat_value(stats, STAT(allow_in_entries)) ||
				 stat_value(stats, STAT(allow_out_entries));
	if (!cause)
		return;
	diagnose(doctor, doctor->has_allow_list ? NOTE : BLOCKER, "firewall",
		 "%s, so only the ports in allow-in and allow-out are accelerated%s", cause,
		 doctor->has_allow_list ? "" : ", and there are none");
	prescribe(doctor, "%s",
		  stat_value(stats, STAT(firewall_unreadable)) ? SEE_LOG : LIST_THE_PORT);
}

/* Returns NULL for a counter that is no cause for concern. */
static const char *advice_on(const struct stat_record *counter)
{
	static const struct {
		const char *name, *advice;
	} advice[] = {
		{ STAT(kernel_no_route),
		  "ip route get PEER  # it must name accel's interface or tap" },
		{ STAT(direct_offers_expired), "preload the program at the other end too, or "
					       "ignore this if it is not meant to be" },
		{ STAT(kernel_bandwidth),
		  "lift user-bandwidth for that user in " CONFIG_FILE ", and reload accel" },
		{ STAT(direct_rescues_failed), SEE_PROGRAMS },
		{ STAT(direct_bad_reports), SEE_PROGRAMS },
		{ STAT(kernel_no_ports), "widen net.ipv4.ip_local_port_range" },
		{ STAT(kernel_at_limit),
		  "raise acceld's LimitNOFILE=, if descriptors were what it lacked" },
		{ STAT(kernel_user_connections), RAISE_USER_LIMIT },
		{ STAT(kernel_user_memory), RAISE_USER_LIMIT },
		{ STAT(kernel_firewall), LIST_THE_PORT },
		{ STAT(kernel_cgroup_filter), LIST_THE_PORT },
		{ STAT(kernel_unknown_rules), SEE_LOG },
		{ STAT(kernel_cannot_move), SEE_LOG },
		{ STAT(dctcp_lacks_ecn), ASK_FOR_ECN },
		{ STAT(takeovers_without_ecn), ASK_FOR_ECN },
		{ STAT(tracking_failures), SEE_LOG },
		{ STAT(reloads_failed), SEE_LOG },
		{ STAT(connections_lost), SEE_LOG },
		{ STAT(hand_back_failures), SEE_LOG },
		{ STAT(fastpath_restarts), SEE_LOG },
	};

	for (size_t i = 0; i < ARRAY_SIZE(advice); i++) {
		if (!strcmp(counter->name, advice[i].name))
			return advice[i].advice;
	}
	/* This is how every direct connection ends that stays open. */
	if (!strcmp(counter->name, STAT(handed_back_idle)))
		return NULL;
	if (stat_reason(counter, LEFT_PREFIX) || stat_reason(counter, HANDED_BACK_PREFIX))
		return SEE_PROGRAMS;
	return NULL;
}

static void examine_counters(struct doctor *doctor, struct stat_list stats)
{
	for (const struct stat_record *counter = stats.begin; counter < stats.end; counter++) {
		if (!counter->value || !advice_on(counter))
			continue;
		diagnose(doctor, NOTE, counter->name, "%s is %" PRIu64 " (%s)", counter->name,
			 counter->value, counter->meaning);
		prescribe(doctor, "%s", advice_on(counter));
	}
}

void examine_host(struct doctor *doctor)
{
	int daemon = ask_try_connect(doctor->socket), result;
	struct ucred peer = { 0 };
	socklen_t size = sizeof(peer);
	/* Static, because findings point at the names of counters in it. */
	static union reply reply;

	examine_installation(doctor);
	if (daemon < 0) {
		explain_refusal(doctor, -daemon);
		return;
	}
	getsockopt(daemon, SOL_SOCKET, SO_PEERCRED, &peer, &size);
	doctor->daemon = peer.pid;
	result = ask_try(daemon, (struct control_message){ .op = CONTROL_STATS }, &reply, NULL);
	if (!result)
		examine_interfaces(doctor, daemon, stats_of_reply(&reply));
	close(daemon);
	if (result) {
		explain_silence(doctor, -result, reply.message.version);
		return;
	}
	doctor->serves = !reply.message.result;
	doctor->has_fast_path = stat_value(stats_of_reply(&reply), STAT(fastpath_pid));
	examine_state(doctor, &reply);
	examine_firewall(doctor, stats_of_reply(&reply));
	examine_counters(doctor, stats_of_reply(&reply));
}
