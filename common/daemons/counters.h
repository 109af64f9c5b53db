/*
 * Every counter and gauge that `accelctl stats` shows, declared once. Only the two daemons know
 * this table. acceld sends each name and meaning with its value (common/abi/stat_record.h), so a
 * change here needs no new PROTOCOL_VERSION.
 */
#ifndef ACCEL_COUNTERS_H
#define ACCEL_COUNTERS_H

#include "common/abi/reasons.h"
#include "common/base/base.h"

#define COUNTERS(X)                                                                               \
	X(connections_opened, "ends of connections that accel has carried")                       \
	X(connections_taken_over, "of those, taken from the kernel to the fast path")             \
	X(connections_handed_back, "moved to the kernel while open")                              \
	X(connections_reset, "ended by a reset, sent or received")                                \
	X(connections_timed_out, "ended because the peer stopped answering")                      \
	X(connections_faulted, "reset because the program corrupted its shared memory")           \
	X(connections_lost, "reset because they could not be handed back when acceld drained")    \
	X(takeovers_without_ecn, "connections that use CUBIC, since DCTCP found no ECN on them")  \
	X(programs_rejoined, "programs taken over from an earlier acceld, or after a drain")      \
	X(hand_back_failures, "connections that the kernel would not take")                       \
	X(tracking_entries, "connection-tracking entries made for connections handed back")       \
	X(tracking_failures, "such entries that the kernel refused")                              \
	X(rx_bytes, "payload delivered to programs")                                              \
	X(tx_bytes, "payload sent, without retransmissions")                                      \
	X(direct_ring_bytes, "of rx_bytes, read from the rings of direct connections")            \
	X(direct_offers, "ends of kernel connections for which a program has asked for rings")    \
	X(direct_offers_expired, "of those, whose other end was not offered in time")             \
	X(direct_rescues, "sockets made anew to hold the last bytes of a dead writer's ring")     \
	X(direct_rescues_failed, "times that was refused or failed, so that a reader was reset")  \
	X(direct_bad_reports, "direct connections whose byte counts were impossible")             \
	X(rx_packets, "frames received from the port")                                            \
	X(tx_packets, "frames given to the port")                                                 \
	X(rx_coalesced, "segments taken together with the one before")                            \
	X(tx_offloaded, "segments sent in a run, for the device or the kernel to cut up")         \
	X(rx_out_of_order, "segments that arrived beyond a gap")                                  \
	X(fast_retransmits, "segments resent before a time-out")                                  \
	X(tail_probes, "segments sent to find out whether the last ones were lost")               \
	X(retransmit_timeouts, "expiries of the retransmission timer")                            \
	X(spurious_timeouts, "time-outs that proved needless, and were undone")                   \
	X(spurious_recoveries, "fast recoveries that proved needless, and were undone")           \
	X(zero_window_probes, "probes of a peer's closed window")                                 \
	X(keepalive_probes, "probes of an idle peer")                                             \
	X(congestion_reports, "times a rate-based algorithm looked at a flow")                    \
	X(path_mtu_reductions, "times an ICMP message lowered a connection's segment size")       \
	X(syn_cookies_sent, "SYNs answered with no state kept")                                   \
	X(syn_cookies_accepted, "connections opened from such an answer")                         \
	X(spares_used, "outgoing connections begun with no request to acceld")                    \
	X(frames_to_kernel, "received frames that were the kernel's")                             \
	X(frames_from_kernel, "frames that the kernel sent through the tap")                      \
	X(dropped_malformed, "frames with impossible lengths or options")                         \
	X(dropped_checksum, "frames with a wrong checksum")                                       \
	X(dropped_no_buffer, "segments that found the program's receive pool empty")              \
	X(dropped_queue_full, "frames that found a queue between the daemons, or the tap, full")  \
	X(dropped_port_full, "frames that found the port's receive queue full, or no fast path")  \
	X(dropped_too_long, "frames that were too long for the port")                             \
	X(dropped_port_stalled, "frames that the port would not take")                            \
	X(dropped_backlog, "handshake segments that found a listener's queue full")               \
	X(dropped_old_timestamp, "segments with a timestamp from the past")                       \
	X(dropped_rate_limit, "segments whose answer, a reset or a challenge, was withheld")      \
	X(kernel_no_route, "connections left to the kernel: the peer is not behind accel's port") \
	X(kernel_not_local, "left to the kernel: its peer is remote, and acceld has no device")   \
	X(kernel_no_listener, "left to the kernel: always 0, see direct_offers_expired")          \
	X(kernel_other_listener, "left to the kernel: it prefers another listener to accel's")    \
	X(kernel_no_ports, "left to the kernel: local ports are running short")                   \
	X(kernel_at_limit, "left to the kernel: one of accel's limits was reached")               \
	X(kernel_user_connections, "left to the kernel: the user is at its limit on connections") \
	X(kernel_user_memory, "left to the kernel: the user is at its limit on memory")           \
	X(kernel_unsuitable, "left to the kernel: a socket that accel cannot stand in for")       \
	X(kernel_translated, "left to the kernel: NAT changes its packets")                       \
	X(kernel_cannot_move,                                                                     \
	  "left to the kernel: acceld could not mute it, or make its next socket")                \
	X(kernel_other_namespace, "left to the kernel: a program in another network namespace")   \
	X(control_errors, "control connections refused, or closed for a bad message")             \
	X(control_over_share, "requests refused: a user or process has its share of acceld")      \
	X(userfaultfd_granted, "times a process was given /dev/userfaultfd")                      \
	X(userfaultfd_refused, "requests for it from users not in userfaultfd-users")             \
	X(pool_files_refused, "write logs' pools that acceld would not receive into")             \
	X(pool_files_lost, "pools that shrank or failed while it did")                            \
	X(bytes_trimmed, "shared memory given back to the kernel after it was left unused")       \
	X(bandwidth_waits, "times a connection had to wait for its user's bandwidth")             \
	X(reloads, "times acceld has taken new settings on SIGHUP")                               \
	X(reloads_failed, "times it has kept the old ones, because the new were bad")             \
	X(capture_frames, "frames copied for accelctl capture")                                   \
	X(capture_drops, "frames that a capture missed, because its reader was behind")           \
	X(fastpath_parks,                                                                         \
	  "times the fast path waited for a program's turn on a CPU that they share")             \
	X(fastpath_sleeps, "times the fast path went to sleep")                                   \
	X(fastpath_restarts, "times acceld started a new fast path")                              \
	X(fastpath_hangs, "times acceld killed one that had hung")                                \
	X(cores_added, "times the fast path took another core")                                   \
	X(cores_removed, "times it gave one up")                                                  \
	X(core_passes, "times a core was asked to serve another's flow, and passed that on")      \
	X(core_follows, "times a flow changed its core because it arrived on another queue")

/* Gauges are for display only. Code that needs such a number keeps its own, and copies it here. */
#define GAUGES(X)                                                                                 \
	X(link_up, "1 while the port has a link")                                                 \
	X(interfaces_unserved, "interfaces left to the kernel; accelctl status says why")         \
	X(drained, "1 once every connection has been handed back, until acceld is resumed")       \
	X(fastpath_pid, "the process id of accel-fastpath")                                       \
	X(numa_placed, "1 if memory is placed on the port's NUMA node")                           \
	X(numa_node, "that node")                                                                 \
	X(huge_pages, "huge pages of 2 MiB in the daemons' and programs' shared memory")          \
	X(port_huge_pages, "1 if DPDK's buffers are in huge pages")                               \
	X(port_rings, "rings through which tc gives frames to the fast path; 0 with DPDK")        \
	X(threads_pinned, "threads that have a CPU through ACCEL_PIN")                            \
	X(captures, "captures that are running")                                                  \
	X(cores_active, "cores on which the fast path runs now")                                  \
	X(cores_limit, "the most that it can have")                                               \
	X(firewall_nftables, "1 while nftables has rules, so only listed ports are accelerated")  \
	X(firewall_iptables, "1 while legacy iptables has rules, with the same effect")           \
	X(firewall_unreadable, "1 while the rules cannot be read, with the same effect")          \
	X(dctcp_lacks_ecn,                                                                        \
	  "1 while cc is dctcp, and tcp_ecn keeps the kernel from asking for ECN")                \
	X(allow_in_entries, "pairs of a port range and a network in allow-in")                    \
	X(allow_out_entries, "the same in allow-out")                                             \
	X(programs, "programs attached, each with one arena")                                     \
	X(pool_files, "of those, with a write log's pool that large chunks are received into")    \
	X(users_over_memory, "users who are at or over their limit on memory")                    \
	X(processes, "processes of those programs")                                               \
	X(listeners, "listening sockets under accel")                                             \
	X(connections, "connections in any state")                                                \
	X(connections_half_open, "of those, waiting for the last step of the handshake")          \
	X(connections_orphaned, "of those, closed by their program and still sending or closing") \
	X(connections_time_wait, "of those, in TIME_WAIT")                                        \
	X(connections_direct, "ends of connections that have rings; not in `connections`")        \
	X(direct_offers_waiting, "ends that wait for their other end to be offered")              \
	X(processes_direct, "processes that have direct connections, or ask for them")            \
	X(ports_reserved, "local ports held for outgoing connections")                            \
	X(ports_shared, "of those, held by sockets of acceld, for any number of peers")

/* Each reason of common/abi/reasons.h has two counters: handed_back_NAME and kernel_NAME. */
#define HANDED_BACK_(X, name, meaning) X(handed_back_##name, "handed back: " meaning)
#define LEFT_(X, name, meaning) X(kernel_##name, "left to the kernel: " meaning)

/* The traffic of each fast-path core. shm_stat() derives these from that core's counters. */
#define CORE_(X, n)                                                              \
	X(core##n##_packets, "frames that this core handled, received and sent") \
	X(core##n##_bytes, "payload that it delivered and sent")
#define CORES(X)    \
	CORE_(X, 0) \
	CORE_(X, 1) CORE_(X, 2) CORE_(X, 3) CORE_(X, 4) CORE_(X, 5) CORE_(X, 6) CORE_(X, 7)

#define STATS(X) COUNTERS(X) REASONS(HANDED_BACK_, X) REASONS(LEFT_, X) GAUGES(X) CORES(X)

enum stat_id {
#define X(name, meaning) STAT_##name,
	STATS(X)
#undef X
	STAT_COUNT
};

/* Each thread has a copy, so an update is a plain load and store. Readers sum the copies. */
struct stats {
	_Alignas(CACHE_LINE) _Atomic uint64_t values[STAT_COUNT];
};

#define stat_get(stats, name) load_relaxed(&(stats)->values[STAT_##name])
#define stat_set(stats, name, value) store_relaxed(&(stats)->values[STAT_##name], value)
#define stat_add(stats, name, amount) stat_set(stats, name, stat_get(stats, name) + (amount))

/* @first is the counter of the first reason: STAT_handed_back_stdio or STAT_kernel_stdio. */
static inline void stat_count_reason(struct stats *stats, enum stat_id first, enum reason reason)
{
	_Atomic uint64_t *value = &stats->values[first + reason];

	store_relaxed(value, load_relaxed(value) + 1);
}

#endif
