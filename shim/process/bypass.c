/* The program starts to use its descriptors or its memory in a way that no hook will see. */
#include "shim/elide/elide.h"
#include "shim/persist/persist.h"
#include "shim/process/internal.h"
#include "shim/socket/direct/tracked.h"
#include "shim/socket/sock.h"

/* A ring can use any descriptor and any buffer at any time, so all of this is for good. */
void process_goes_asynchronous(void)
{
	process_lock();
	/* Elision: the kernel pins a ring's buffers, and would go on using pages that we drop. */
	elide_forbid(REFUSED_pinned);
	/* Write log: a ring's reads would miss pending records. No persist_resume() follows. */
	persist_withdraw();
	/* Sockets: a ring would reach only the placeholder sockets. */
	sockets_leave_to_kernel(REASON_async_io);
	tracked_escape_all(REASON_async_io, true);
	process_unlock();
}

void process_before_kernel_aio(void)
{
	/* Write log: as for a ring. */
	persist_withdraw();
}

void process_pins_memory(void)
{
	/* Elision: the device would go on using pages that we drop. */
	elide_forbid(REFUSED_pinned);
}

void process_handles_faults(void)
{
	/* Elision: a range can be registered with only one userfaultfd. */
	elide_forbid(REFUSED_confined);
}

struct paused process_before_shm_remap(void)
{
	struct paused paused = { 0 };

	/* Elision: the call replaces mappings with no userfaultfd event, so no page may be lazy. */
	pause_log_and_elision(&paused);
	return paused;
}
