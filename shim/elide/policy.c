#include "shim/elide/policy.h"

#include "shim/elide/meter.h"
#include "shim/runtime/report.h"

#define SITES 512u
#define SITE_PROBES 16u
#define TRACKED_RANGES 64u
/* After this many large copies in a row of untracked bytes, tracking stops until the next read. */
#define MOST_UNTRACED 256u

/* A read site starts to elide once it could have saved this much. */
#define FIRST_EVIDENCE ((int64_t)(4 * MIB))
/* A trial may lose this much, mostly in making buffers absent for the first time. */
#define ALLOWANCE ((int64_t)(64 * MIB))
/*
 * A trial may instead lose this many times one call's gain, since large buffers need as many calls
 * as small ones before they stay absent.
 */
#define TRIAL_CALLS 64
/* A balance is capped here, so that a change in the program's behaviour shows soon. */
#define MOST_CREDIT (4 * ALLOWANCE)
/*
 * A copy site's first trial is longer. Its destination may take as long to become absent as all the
 * read buffers together, and where nothing gains, the read site's own trial ends it sooner.
 */
#define COPY_ALLOWANCE MOST_CREDIT
/*
 * The gain that a site must miss before its next trial. It doubles with each back-off, up to
 * MAX_BACKOFFS times, so that failed trials cost 2% at first and then ever less.
 */
#define FIRST_WAIT (48 * ALLOWANCE)
#define MAX_BACKOFFS 6
/*
 * The fixed rates may understate what a trial has cost. So once every read site has backed off,
 * none starts again for REST_FACTOR times as long as elision ran, counting at most LONGEST_TRIAL.
 */
#define REST_FACTOR 64
#define LONGEST_TRIAL (250 * MILLISECOND)

/* While pages may be lazy, copies of this size or more are checked, so that they do not fault. */
#define CHECKED_COPY KIB

struct elision elision = { SIZE_MAX, SIZE_MAX, SIZE_MAX };

static struct site sites[SITES] SPARSE;
/* One site of each kind, shared by the callers that find no room in `sites`. */
static struct site overflow_sites[SITE_COPY + 1];
static struct site *_Atomic latest_input;
static _Atomic unsigned untraced_copies;
static _Atomic int inputs_on;
static _Atomic uint64_t on_since, rest_until;
static _Atomic bool watching, metering, untimed;
_Atomic bool policy_suspended;

/*
 * The ranges that have lately received bytes from a read site that is off, directly or by a copy.
 */
static struct tracked_range {
	_Atomic uintptr_t start, end;
	struct site *_Atomic site;
} tracked_ranges[TRACKED_RANGES] SPARSE;

static bool is_forced(void)
{
	return settings.elide == ELIDE_FORCE;
}

bool policy_is_under_test(void)
{
	return !is_forced() && !load_relaxed(&untimed) &&
	       (atomic_load(&inputs_on) > 0 || atomic_load(&policy_suspended));
}

bool policy_is_active(void)
{
	return is_forced() || (atomic_load(&inputs_on) > 0 && !atomic_load(&policy_suspended));
}

static struct elision_sizes {
	size_t watch, input, copy;
} wanted_sizes(void)
{
	size_t large = settings.elide == ELIDE_OFF ? SIZE_MAX : settings.elide_threshold;
	bool follows_copies = atomic_load(&watching) && !atomic_load(&policy_suspended);
	struct elision_sizes sizes = { large, policy_is_active() ? large : SIZE_MAX,
				       follows_copies ? large : SIZE_MAX };

	if (atomic_load(&metering) && policy_is_under_test())
		sizes.watch = min_of(large, METERED_READ);
	if (atomic_load(&elision.running)) {
		sizes.input = 0;
		sizes.copy = CHECKED_COPY;
	}
	return sizes;
}

void policy_publish(void)
{
	struct elision_sizes sizes, since = wanted_sizes();

	/*
	 * Another thread may publish at the same time, so repeat until what was stored is still
	 * right.
	 */
	do {
		sizes = since;
		atomic_store(&elision.watch_size, sizes.watch);
		atomic_store(&elision.input_size, sizes.input);
		atomic_store(&elision.copy_size, sizes.copy);
		since = wanted_sizes();
	} while (sizes.watch != since.watch || sizes.input != since.input ||
		 sizes.copy != since.copy);
}

void policy_follow_test(bool copying, bool measuring)
{
	atomic_store(&policy_suspended, copying);
	atomic_store(&metering, measuring);
	policy_publish();
}

void policy_stop_timing(void)
{
	atomic_store(&untimed, true);
}

static uint64_t time_now(void)
{
	return load_relaxed(&untimed) ? 0 : clock_now();
}

static void count_input(bool on)
{
	int before = atomic_fetch_add(&inputs_on, on ? 1 : -1);
	uint64_t now = time_now(), since = min_of(load_relaxed(&on_since), now);

	if (on && !before) {
		store_relaxed(&on_since, now);
		meter_restart();
	} else if (!on && before == 1) {
		store_relaxed(&rest_until,
			      now + REST_FACTOR * min_of(now - since, (uint64_t)LONGEST_TRIAL));
	}
	policy_publish();
}

static bool switch_site(struct site *site, bool on, int64_t balance)
{
	if (atomic_exchange(&site->on, on) == on)
		return false;
	store_relaxed(&site->balance, balance);
	if (load_relaxed(&site->kind) == SITE_INPUT)
		count_input(on);
	return true;
}

static struct site *use_site(struct site *site, enum site_kind kind)
{
	if (unlikely(!load_relaxed(&site->kind)) && !atomic_exchange(&site->kind, kind)) {
		store_relaxed(&site->balance, -FIRST_EVIDENCE);
		if (kind == SITE_COPY || (kind == SITE_INPUT && is_forced()))
			switch_site(site, true, kind == SITE_COPY ? COPY_ALLOWANCE : ALLOWANCE);
	}
	if (kind == SITE_INPUT && site_is_on(site) && load_relaxed(&latest_input) != site)
		store_relaxed(&latest_input, site);
	return site;
}

struct site *site_of(const void *caller, enum site_kind kind)
{
	/* A call through a pointer, or a tail call, can bring one address to several hooks. */
	uintptr_t key = (uintptr_t)caller << 2 | kind;
	uint32_t hash = (uint32_t)(key * UINT64_C(0x9e3779b97f4a7c15) >> 40);

	for (uint32_t probe = 0; probe < SITE_PROBES; probe++) {
		struct site *site = &sites[(hash + probe) % SITES];
		uintptr_t found = load_relaxed(&site->caller);

		if ((!found && atomic_compare_exchange_strong(&site->caller, &found, key)) ||
		    found == key)
			return use_site(site, kind);
	}
	return use_site(&overflow_sites[kind], kind);
}

void policy_gain(struct site *site, size_t gain)
{
	int64_t balance;

	if (!site || load_relaxed(&site->balance) == MOST_CREDIT || load_relaxed(&policy_suspended))
		return;
	balance = min_of(load_relaxed(&site->balance) + (int64_t)gain, MOST_CREDIT);
	store_relaxed(&site->balance, balance);
	if (!site_is_on(site) && balance >= 0 && load_relaxed(&site->backoffs) &&
	    time_now() < load_relaxed(&rest_until))
		store_relaxed(&site->balance, -ALLOWANCE);
	else if (!site_is_on(site) && balance >= 0)
		switch_site(site, true, clamp((int64_t)gain * TRIAL_CALLS, ALLOWANCE, MOST_CREDIT));
	else if (balance == MOST_CREDIT)
		store_relaxed(&site->backoffs, 0);
}

static void back_off(struct site *site)
{
	uint8_t backoffs = load_relaxed(&site->backoffs);

	if (is_forced() || !switch_site(site, false, -(FIRST_WAIT << backoffs)))
		return;
	store_relaxed(&site->backoffs, min_of(backoffs + 1, MAX_BACKOFFS));
	store_relaxed(&site->touched, false);
	tally(elision_backoffs, 1);
}

void policy_cost(struct site *site, size_t cost)
{
	int64_t balance;

	site = site ?: load_relaxed(&latest_input);
	if (!site || !site_is_on(site) || is_forced())
		return;
	balance = load_relaxed(&site->balance) - (int64_t)cost;
	store_relaxed(&site->balance, balance);
	if (balance < 0)
		back_off(site);
}

void policy_back_off_all(void)
{
	for (size_t i = 0; i < SITES; i++) {
		if (load_relaxed(&sites[i].kind) == SITE_INPUT)
			back_off(&sites[i]);
	}
	back_off(&overflow_sites[SITE_INPUT]);
}

static void track_range(struct site *site, uintptr_t start, uintptr_t end)
{
	static _Atomic uint32_t next;
	struct tracked_range *tracked = tracked_ranges;

	/* Reuse the entry of a range that this one continues, or of the same buffer. */
	while (tracked != tracked_ranges + TRACKED_RANGES && load_relaxed(&tracked->end) != start &&
	       load_relaxed(&tracked->start) != start)
		tracked++;
	if (tracked == tracked_ranges + TRACKED_RANGES)
		tracked = &tracked_ranges[atomic_fetch_add(&next, 1) % TRACKED_RANGES];
	if (load_relaxed(&tracked->end) != start)
		store_relaxed(&tracked->start, start);
	store_relaxed(&tracked->end, end);
	store_relaxed(&tracked->site, site);
	store_relaxed(&untraced_copies, 0);
}

void policy_watch_input(struct site *site, uintptr_t start, size_t length)
{
	if (load_relaxed(&policy_suspended))
		return;
	track_range(site, start, start + length);
	if (unlikely(!load_relaxed(&watching))) {
		atomic_store(&watching, true);
		policy_publish();
	}
}

void policy_watch_copy(uintptr_t to, uintptr_t from, size_t length)
{
	struct site *source = NULL;
	size_t traced = 0;

	for (struct tracked_range *tracked = tracked_ranges;
	     tracked != tracked_ranges + TRACKED_RANGES; tracked++) {
		uintptr_t start = max_of(from, load_relaxed(&tracked->start));
		uintptr_t end = min_of(from + length, load_relaxed(&tracked->end));

		if (start < end) {
			source = load_relaxed(&tracked->site);
			traced += end - start;
		}
	}
	if (!source && load_relaxed(&watching) &&
	    atomic_fetch_add(&untraced_copies, 1) >= MOST_UNTRACED) {
		atomic_store(&watching, false);
		policy_publish();
	}
	if (!source || site_is_on(source))
		return;
	policy_gain(source, is_shift(to, from, length) ? 0 : min_of(traced, length));
	track_range(source, to, to + length);
}

void count_refusal(enum refusal why)
{
	switch (why) {
	case REFUSED_no_userfaultfd:
		tally(copied_no_userfaultfd, 1);
		break;
	case REFUSED_pinned:
		tally(copied_pinned, 1);
		break;
	case REFUSED_mapping:
		tally(copied_mapping, 1);
		break;
	case REFUSED_memory:
		tally(copied_memory, 1);
		break;
	case REFUSED_policy:
		tally(copied_policy, 1);
		break;
	case REFUSED_confined:
		tally(copied_confined, 1);
		break;
	case REFUSED_NOTHING:
		break;
	}
}
