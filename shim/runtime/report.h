/* What the shim tells its user, when asked to: messages (ACCEL_LOG) and counters (ACCEL_STATS). */
#ifndef ACCEL_SHIM_REPORT_H
#define ACCEL_SHIM_REPORT_H

#include "common/abi/reasons.h"
#include "shim/runtime/settings.h"

#define SHIM_COUNTERS(X)           \
	X(connections_accelerated) \
	X(connections_kernel)      \
	X(connections_handed_back) \
	X(rx_bytes)                \
	X(tx_bytes)                \
	X(direct_ring_bytes)       \
	X(bytes_elided)            \
	X(bytes_materialized)      \
	X(bytes_borrowed)          \
	X(bytes_sent_by_reference) \
	X(bytes_collected)         \
	X(elision_faults)          \
	X(elision_drops)           \
	X(elision_backoffs)        \
	X(elision_tests_won)       \
	X(elision_tests_lost)      \
	X(copied_no_userfaultfd)   \
	X(copied_pinned)           \
	X(copied_mapping)          \
	X(copied_memory)           \
	X(copied_policy)           \
	X(copied_confined)         \
	X(log_records)             \
	X(log_bytes_copied)        \
	X(log_bytes_referenced)    \
	X(log_bytes_bypassed)      \
	X(log_syncs)               \
	X(log_bytes_digested)      \
	X(log_bytes_recovered)     \
	X(log_waits)               \
	X(log_errors)

struct shim_counters {
#define X(name) _Atomic uint64_t name;
	SHIM_COUNTERS(X)
#undef X
};

extern struct shim_counters counters;

/* Adds to a counter, but only under ACCEL_STATS, since threads would contend for its cache line. */
#define tally(name, amount)                                                                      \
	(unlikely(settings.stats_file[0])                                                        \
		 ? (void)atomic_fetch_add_explicit(&counters.name, amount, memory_order_relaxed) \
		 : (void)0)

#define log_at(level, ...) \
	(unlikely(settings.log_level >= (level)) ? log_line(__VA_ARGS__) : (void)0)

void log_line(const char *format, ...) PRINTF(1, 2);
const char *reason_text(enum reason reason);
/* Appends the counters to the ACCEL_STATS file, as one line of JSON. */
void report_counters(void);

#endif
