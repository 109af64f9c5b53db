/* Starts and stops the fault thread. */
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "shim/daemon/pin.h"
#include "shim/elide/faults.h"
#include "shim/elide/mappings.h"
#include "shim/runtime/helper.h"
#include "shim/runtime/memory.h"

enum {
	STARTING,
	SERVING,
	FAILED
};

static struct helper helper;
/* Purging this registered page makes an event, which wakes the thread and tells it to stop. */
static uint8_t *stop_page;
static _Atomic uint32_t state;

static int run(void *argument)
{
	int fd = (int)(intptr_t)argument;
	/* Give the thread a descriptor table of its own, with only the userfaultfd in it. */
	bool alone = !sys(SYS_close_range, fd + 1, ~0u, CLOSE_RANGE_UNSHARE) &&
		     !sys(SYS_close_range, 0, fd - 1, 0);

	sys(SYS_prctl, PR_SET_NAME, "accel-faults");
	sys(SYS_prctl, PR_SET_TIMERSLACK, 1);
	atomic_store(&state, alone ? SERVING : FAILED);
	sys(SYS_futex, &state, FUTEX_WAKE_PRIVATE, 1);
	if (alone) {
		faults_serve(fd, (uintptr_t)stop_page);
		sys(SYS_close, fd);
	}
	return 0;
}

bool fault_thread_start(int fd)
{
	assert_holds(RANK_ELIDE_LAYOUT);
	stop_page = stop_page ?: map_apart(PAGE_BYTES);
	atomic_store(&state, STARTING);
	pin_lift();
	if (!stop_page ||
	    mapping_register(fd, (uintptr_t)stop_page, (uintptr_t)stop_page + PAGE_BYTES) ||
	    !helper_start(&helper, run, (void *)(intptr_t)fd))
		return false;
	while (atomic_load(&state) == STARTING)
		sys(SYS_futex, &state, FUTEX_WAIT_PRIVATE, STARTING);
	if (atomic_load(&state) == FAILED)
		helper_join(&helper);
	return atomic_load(&state) == SERVING;
}

void fault_thread_stop(void)
{
	assert_holds(RANK_ELIDE_LAYOUT);
	/* After mlockall() the kernel would refuse the purge. */
	sys(SYS_munlock, stop_page, PAGE_BYTES);
	sys(SYS_madvise, stop_page, PAGE_BYTES, MADV_DONTNEED);
	helper_join(&helper);
}
