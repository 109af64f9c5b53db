#include "shim/elide/lifecycle.h"

#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/ioctl.h>

#include "shim/daemon/session.h"
#include "shim/elide/extent_pool.h"
#include "shim/elide/faults.h"
#include "shim/elide/fill.h"
#include "shim/elide/heap.h"
#include "shim/elide/mappings.h"
#include "shim/elide/procfs.h"
#include "shim/elide/staging.h"
#include "shim/elide/views.h"
#include "shim/runtime/report.h"

#define RETRY_INTERVAL SECOND

/* Both are written under the process lock. `pauses` counts the elide_pause() calls in force. */
static unsigned pauses;
static _Atomic uint64_t next_try;

static _Atomic enum refusal forbidden, last_failure;

static const char *const explanations[] = {
	[REFUSED_no_userfaultfd] = "no full userfaultfd; see userfaultfd-users in acceld --help",
	[REFUSED_pinned] = "the program pins or locks memory",
	[REFUSED_mapping] = "/proc is not mounted, or pages are not of 4 KiB",
	[REFUSED_memory] = "out of memory, descriptors or threads",
	[REFUSED_confined] = "the program is traced, confines or clones itself, or handles faults",
};

void elide_prepare(void)
{
	elision.switched_off = settings.elide == ELIDE_OFF;
	if (elision.switched_off)
		return;
	crash_stack_prepare();
	if (getauxval(AT_PAGESZ) != PAGE_BYTES)
		store_relaxed(&forbidden, REFUSED_mapping);
	policy_publish();
}

static int create_from(int device)
{
	int fd = device;

	if (device >= 0) {
		fd = (int)sys(SYS_ioctl, device, USERFAULTFD_IOC_NEW, O_CLOEXEC | O_NONBLOCK);
		sys(SYS_close, device);
	}
	return fd;
}

/* Never with UFFD_USER_MODE_ONLY: a system call that met a lazy page would fail. */
static int create_userfaultfd(void)
{
	int fd =
		create_from((int)sys(SYS_openat, AT_FDCWD, "/dev/userfaultfd", O_RDWR | O_CLOEXEC));

	/* A seccomp filter may kill the process for the mere attempt. */
	if (fd < 0 && procfs_status("Seccomp:") == 0)
		fd = (int)sys(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK);
	return fd < 0 ? create_from(session_fetch_fault_device()) : fd;
}

enum refusal userfaultfd_open(void)
{
	struct uffdio_api api = { UFFD_API, UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_UNMAP |
						    UFFD_FEATURE_EVENT_REMAP };
	int fd = create_userfaultfd();

	assert_holds(RANK_ELIDE_LAYOUT);
	assert_holds(RANK_PROCESS);
	if (fd < 0)
		return fd == -EMFILE || fd == -ENFILE ? REFUSED_memory : REFUSED_no_userfaultfd;
	if (sys(SYS_ioctl, fd, UFFDIO_API, &api)) {
		sys(SYS_close, fd);
		return REFUSED_no_userfaultfd;
	}
	the_index.owner = (pid_t)sys(SYS_getpid);
	return own_adopt(&the_index.faults, fd) ? REFUSED_NOTHING : REFUSED_memory;
}

void userfaultfd_close(void)
{
	assert_holds(RANK_ELIDE_LAYOUT);
	assert_holds(RANK_PROCESS);
	own_close(&the_index.faults);
	atomic_store(&elision.running, false);
	crash_unguard();
	policy_publish();
}

static enum refusal start_locked(void)
{
	enum refusal refusal = mappings_check_pins() ?: debugger_check() ?: userfaultfd_open();

	if (refusal)
		return refusal;
	if (!fault_thread_start(own_fd(&the_index.faults))) {
		userfaultfd_close();
		return REFUSED_memory;
	}
	heap_prepare();
	atomic_store(&elision.running, true);
	policy_publish();
	return REFUSED_NOTHING;
}

static enum refusal start(void)
{
	enum refusal refusal;

	if (clock_now() < load_relaxed(&next_try))
		return load_relaxed(&last_failure);
	if (in_vfork_child())
		return REFUSED_confined;
	signals_take_over();
	process_lock();
	refusal = pauses ? REFUSED_confined : load_relaxed(&forbidden);
	if (!refusal && !elision_runs()) {
		mutex_lock(&the_index.layout, RANK_ELIDE_LAYOUT);
		refusal = start_locked();
		mutex_unlock(&the_index.layout);
		policy_cost(NULL, COST_OF_START);
		if (!refusal)
			log_at(LOG_INFO, "eliding copies");
		else if (refusal != load_relaxed(&last_failure))
			log_at(LOG_ERROR, "not eliding copies: %s", explanations[refusal]);
		store_relaxed(&last_failure, refusal);
		store_relaxed(&next_try, refusal ? clock_now() + RETRY_INTERVAL : 0);
	}
	process_unlock();
	return refusal;
}

static void stop(void)
{
	assert_holds(RANK_PROCESS);
	if (!elision_runs() || in_vfork_child())
		return;
	mutex_lock(&the_index.layout, RANK_ELIDE_LAYOUT);
	fault_thread_stop();
	userfaultfd_close();
	mutex_unlock(&the_index.layout);
	staging_release_kept();
	extents_sweep();
	index_lock();
	extent_pool_trim();
	index_unlock();
	log_at(LOG_INFO, "no longer eliding copies");
}

void elide_pause(void)
{
	process_lock();
	pauses++;
	if (elision_runs())
		policy_cost(NULL, COST_OF_START + load_relaxed(&views.bytes));
	stop();
	process_unlock();
}

void elide_resume(void)
{
	process_lock();
	pauses--;
	store_relaxed(&next_try, 0);
	process_unlock();
}

void elide_return_chunks(void)
{
	if (!extents_borrowed())
		return;
	elide_pause();
	elide_resume();
}

void elide_heed_limits(void)
{
	bool exceeds;

	if (!elision_runs())
		return;
	call_enter();
	index_lock();
	exceeds = extent_pool_exceeds_limits();
	index_unlock();
	call_leave();
	if (exceeds) {
		elide_pause();
		elide_resume();
	}
}

void elide_forbid(enum refusal why)
{
	/* Another library's constructor may come here before ours has run. */
	if (elision.switched_off || (table_owner && in_vfork_child()))
		return;
	policy_stop_timing();
	process_lock();
	if (!atomic_exchange(&forbidden, why))
		log_at(LOG_INFO, "not eliding copies: %s", explanations[why]);
	stop();
	process_unlock();
}

/*
 * Fills some views, and stops elision once none is left. Registered mappings make first touches and
 * purges slower, so they are not kept for nothing.
 */
static void wind_down(void)
{
	collect(true);
	if (load_relaxed(&views.count))
		return;
	process_lock();
	if (!policy_is_active())
		stop();
	process_unlock();
}

/*
 * Charges small reads for their checks, 256 at a time, so that elision ends in a program that has
 * gone over to small requests.
 */
static void charge_small_read(void)
{
	static _Thread_local uint8_t uncharged;

	if (unlikely(!++uncharged))
		policy_cost(NULL, (UINT8_MAX + 1) * COST_OF_CHECKS);
}

bool elision_considers_input(uintptr_t start, size_t length)
{
	if (unlikely(!policy_is_active())) {
		if (elision_runs())
			wind_down();
		return false;
	}
	if (length >= settings.elide_threshold || pages_any(PAGE_ABSENT, start, start + length))
		return true;
	charge_small_read();
	return false;
}

bool elision_accepts_input(struct site *site, uintptr_t address, size_t length)
{
	enum refusal refusal;

	if (!site_is_on(site))
		return false;
	refusal = load_relaxed(&forbidden) ?: elision_runs() ? REFUSED_NOTHING : start();
	if (refusal) {
		policy_back_off_all();
	} else {
		/*
		 * Wait for the fault thread, which may be applying an event that replaced the
		 * buffer.
		 */
		index_lock();
		index_unlock();
		collect(false);
		refusal = !collect_has_room() ? REFUSED_memory
					      : mappings_admit(address, address + length, site);
	}
	if (refusal)
		count_refusal(refusal);
	return !refusal;
}
