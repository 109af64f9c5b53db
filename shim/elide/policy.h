/*
 * Decides, for each place in the program that reads or copies, whether elision pays there. Gains
 * and costs are in bytes of memcpy(). Nothing here takes a lock: a lost update does no harm.
 */
#ifndef ACCEL_SHIM_POLICY_H
#define ACCEL_SHIM_POLICY_H

#include "shim/elide/elide.h"

/* What each step costs, from the time it takes beside a copy that misses the first caches. */
#define COST_OF_CHECKS (8 * KIB) /* that a small request meets while pages may be lazy */
#define COST_OF_CALL (6 * KIB)
#define COST_OF_STAGING (56 * KIB) /* a read by the kernel, and the write that follows */
#define COST_OF_GAP (16 * KIB)	   /* ordinary pages between lazy ones */
#define COST_OF_FILL (32 * KIB)
#define COST_OF_FAULT (192 * KIB)
#define COST_OF_EVENT (128 * KIB)
#define COST_OF_DROP (512 * KIB)
#define COST_OF_MAPS_SCAN (2 * MIB) /* at the list of mappings */
#define COST_OF_START (16 * MIB)
/* A page that must first be backed costs this many copies more, whoever backs it. */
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

struct site {
	_Atomic uintptr_t caller;
	_Atomic int64_t balance; /* while it is off: minus the gain that it must yet forgo */
	_Atomic uint8_t kind, backoffs;
	_Atomic bool on;
	_Atomic bool touched; /* the program has faulted on its views */
};

struct site *site_of(const void *caller, enum site_kind kind);

/* Whether the A/B test has every site copy. Their accounts stand still meanwhile. */
extern _Atomic bool policy_suspended;

static inline bool site_is_on(struct site *site)
{
	return load_relaxed(&site->on) && !load_relaxed(&policy_suspended);
}

/* What elision has saved, or would have saved. @site may be NULL in both. */
void policy_gain(struct site *site, size_t gain);
/* With NULL, a cost of the machinery as such. */
void policy_cost(struct site *site, size_t cost);

/* Whether any input is being elided. If none is, the machinery may stop. */
bool policy_is_active(void);
void policy_back_off_all(void);

/* Whether the accounts would have some input elided, so that the A/B test has the last word. */
bool policy_is_under_test(void);
void policy_follow_test(bool copying, bool measuring);
/* For good. The process may be about to forbid the system call that reads the clocks. */
void policy_stop_timing(void);

/* While an input is off: follows its bytes through copies, to learn what it would gain. */
void policy_watch_input(struct site *site, uintptr_t start, size_t length);
void policy_watch_copy(uintptr_t to, uintptr_t from, size_t length);

/* Brings `elision` up to date. */
void policy_publish(void);

void count_refusal(enum refusal why);

#endif
