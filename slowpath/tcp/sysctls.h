/*
 * The sysctls of acceld's network namespace that its TCP obeys. The stack has them in
 * stack->sysctls, and slowpath/net/sysctl_reader.c keeps that copy current.
 */
#ifndef ACCEL_SYSCTLS_H
#define ACCEL_SYSCTLS_H

#include "common/base/base.h"

/*
 * X(field, directory under /proc/sys/net, file, default...). A file with several numbers has one
 * default for each. A default stays in force on a kernel that lacks the file, so it says what such
 * a kernel does.
 */
#define SYSCTLS(X)                                          \
	X(ip_default_ttl, "ipv4", "ip_default_ttl", 64)     \
	X(ip_no_pmtu_disc, "ipv4", "ip_no_pmtu_disc", 0)    \
	X(min_pmtu, "ipv4/route", "min_pmtu", 552)          \
	X(mtu_expires_v4, "ipv4/route", "mtu_expires", 600) \
	X(mtu_expires_v6, "ipv6/route", "mtu_expires", 600) \
	TCP_SYSCTL(X, tcp_abort_on_overflow, 0)             \
	TCP_SYSCTL(X, tcp_base_mss, 1024)                   \
	TCP_SYSCTL(X, tcp_dsack, 1)                         \
	TCP_SYSCTL(X, tcp_early_retrans, 3)                 \
	TCP_SYSCTL(X, tcp_ecn, 2)                           \
	TCP_SYSCTL(X, tcp_fastopen, 1)                      \
	TCP_SYSCTL(X, tcp_fin_timeout, 60)                  \
	TCP_SYSCTL(X, tcp_frto, 2)                          \
	TCP_SYSCTL(X, tcp_fwmark_accept, 0)                 \
	TCP_SYSCTL(X, tcp_keepalive_intvl, 75)              \
	TCP_SYSCTL(X, tcp_keepalive_probes, 9)              \
	TCP_SYSCTL(X, tcp_keepalive_time, 7200)             \
	TCP_SYSCTL(X, tcp_max_syn_backlog, 2048)            \
	TCP_SYSCTL(X, tcp_max_tw_buckets, 131072)           \
	TCP_SYSCTL(X, tcp_migrate_req, 0)                   \
	TCP_SYSCTL(X, tcp_min_snd_mss, 48)                  \
	TCP_SYSCTL(X, tcp_moderate_rcvbuf, 1)               \
	TCP_SYSCTL(X, tcp_mtu_probe_floor, 48)              \
	TCP_SYSCTL(X, tcp_mtu_probing, 0)                   \
	TCP_SYSCTL(X, tcp_notsent_lowat, UINT32_MAX)        \
	TCP_SYSCTL(X, tcp_orphan_retries, 0)                \
	TCP_SYSCTL(X, tcp_reflect_tos, 0)                   \
	TCP_SYSCTL(X, tcp_reordering, 3)                    \
	TCP_SYSCTL(X, tcp_retries1, 3)                      \
	TCP_SYSCTL(X, tcp_retries2, 15)                     \
	TCP_SYSCTL(X, tcp_rfc1337, 0)                       \
	TCP_SYSCTL(X, tcp_rmem, 4096, 131072, 6291456)      \
	TCP_SYSCTL(X, tcp_rto_max_ms, 120000)               \
	TCP_SYSCTL(X, tcp_rto_min_us, 200000)               \
	TCP_SYSCTL(X, tcp_sack, 1)                          \
	TCP_SYSCTL(X, tcp_slow_start_after_idle, 1)         \
	TCP_SYSCTL(X, tcp_syn_linear_timeouts, 0)           \
	TCP_SYSCTL(X, tcp_syn_retries, 6)                   \
	TCP_SYSCTL(X, tcp_synack_retries, 5)                \
	TCP_SYSCTL(X, tcp_syncookies, 1)                    \
	TCP_SYSCTL(X, tcp_thin_linear_timeouts, 0)          \
	TCP_SYSCTL(X, tcp_timestamps, 1)                    \
	TCP_SYSCTL(X, tcp_window_scaling, 1)                \
	TCP_SYSCTL(X, tcp_wmem, 4096, 16384, 4194304)
#define TCP_SYSCTL(X, name, ...) X(name, "ipv4", #name, __VA_ARGS__)

/*
 * How stale stack->sysctls may be when no write has been noticed. Reading them takes about 0.1 ms
 * with cold caches, so opening a connection tolerates an older copy, and usually finds that a timer
 * has refreshed it.
 */
#define SYSCTLS_AGE_FOR_TIMERS (100 * MILLISECOND)
#define SYSCTLS_AGE_FOR_OPENING SECOND

/* The default of net.ipv6.conf.*.hop_limit, which each interface has for itself. */
#define DEFAULT_HOP_LIMIT 64

/* Indexes into tcp_rmem and tcp_wmem. */
enum {
	BUFFER_MIN,
	BUFFER_DEFAULT,
	BUFFER_MAX,
};

/*
 * SYSCTL_DIMENSION() expands to nothing for a sysctl with one number, and to [3] for one with
 * three.
 */
#define SYSCTL_FOURTH_(a, b, c, fourth, ...) fourth
#define SYSCTL_DIMENSION(...) SYSCTL_FOURTH_(__VA_ARGS__, [3], , , )

/* Each is as the kernel shows it, except that a negative number is 0. */
struct sysctls {
#define X(field, directory, file, ...) uint32_t field SYSCTL_DIMENSION(__VA_ARGS__);
	SYSCTLS(X)
#undef X
};

static inline struct sysctls sysctls_defaults(void)
{
	const union {
		uint32_t numbers[sizeof(struct sysctls) / sizeof(uint32_t)];
		struct sysctls fields;
	} defaults = { {
#define X(field, directory, file, ...) __VA_ARGS__,
		SYSCTLS(X)
#undef X
	} };

	return defaults.fields;
}

#endif
