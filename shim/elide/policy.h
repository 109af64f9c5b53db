/*
 * Decides whether elision pays at each call site in the program that reads or copies. A site has an
 * account of gains and costs, in bytes of memcpy(). Nothing here takes a lock: a lost update does
 * no harm.
 */
#ifndef ACCEL_SHIM_POLICY_H
#define ACCEL_SHIM_POLICY_H

#include "shim/elide/elide.h"

/* What each step costs: the bytes that a copy which misses the first caches moves in that time. */
#define COST_OF_CHECKS (8 * KIB) /* paid by a small request while pages may be lazy */
#define COST_OF_CALL (6 * KIB)
#define COST_OF_STAGING (56 * KIB) /* a read by the kernel, and the write that follows */
#define COST_OF_GAP (16 * KIB)	   /* ordinary pages between lazy ones */
#define COST_OF_FILL (32 * KIB)
#define COST_OF_FAULT (192 * KIB)
#define COST_OF_EVENT (128 * KIB)
#define COST_OF_DROP (512 * KIB)
#define COST_OF_MAPS_SCAN (2 * MIB) /* reading /proc/PID/maps */
#define COST_OF_START (16 * MIB)
/* Having the kernel allocate a page costs as much as copying it this many times. */
#define BACKING_FACTOR 5

/*
 * Shifting bytes a little way within one buffer brings no new memory into the cache. It costs less
 * than a read into an extent adds, and so earns that read nothing.
 */
static inline bool is_shift(uintptr_t to, uintptr_t from, size_t length)
{
	return max_of(to, from) - min_of(to, from) < length / 8;
}

enum site_kind {
	SITE_INPUT = 1,
	SITE_COPY,
};

/*
 * A call site. It is on while it elides. A site that is on backs off when its balance goes below
 * zero, and one that is off starts a trial when the gains that it has missed bring it up to zero.
 */
struct site {
	_Atomic uintptr_t caller;
	_Atomic int64_t balance; /* gains less costs */
	_Atomic uint8_t kind, backoffs;
	_Atomic bool on;
	_Atomic bool touched; /* the program has faulted on its views */
};

struct site *site_of(const void *caller, enum site_kind kind);

/* Whether the A/B test makes every site copy. The sites' accounts do not change meanwhile. */
extern _Atomic bool policy_suspended;

static inline bool site_is_on(struct site *site)
{
	return load_relaxed(&site->on) && !load_relaxed(&policy_suspended);
}

/* Credits @site, which may be NULL, with what elision has saved or would have saved. */
void policy_gain(struct site *site, size_t gain);
/* Charges @site. A cost of elision as a whole has NULL, and goes to the site that read last. */
void policy_cost(struct site *site, size_t cost);

/* Whether any read site is eliding. If none is, elision may stop. */
bool policy_is_active(void);
void policy_back_off_all(void);

/* Whether the accounts would have some read elided, so that the A/B test decides. */
bool policy_is_under_test(void);
/* Applies the A/B test's state: the mode that it wants, and whether a test is in progress. */
void policy_follow_test(bool copying, bool measuring);
/* Never read the clock again. The process may be about to forbid that system call. */
void policy_stop_timing(void);

/* While a read site is off, these track its bytes through copies, to learn what it would gain. */
void policy_watch_input(struct site *site, uintptr_t start, size_t length);
void policy_watch_copy(uintptr_t to, uintptr_t from, size_t length);

/* Recomputes the sizes in `elision`, which the hooks compare with. */
void policy_publish(void);

void count_refusal(enum refusal why);

#endif
