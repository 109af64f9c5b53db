#include "shim/runtime/lock.h"

#include <linux/futex.h>

#include "shim/runtime/call.h"

enum {
	FREE,
	TAKEN,
	CONTENDED
};

static _Atomic uint32_t word;

void process_lock(void)
{
	uint32_t expected = FREE;

	call_enter();
	if (self.lock_depth++ || atomic_compare_exchange_strong(&word, &expected, TAKEN))
		return;
	while (atomic_exchange(&word, CONTENDED) != FREE)
		sys(SYS_futex, &word, FUTEX_WAIT_PRIVATE, CONTENDED);
}

void process_unlock(void)
{
	if (!--self.lock_depth && atomic_exchange(&word, FREE) == CONTENDED)
		sys(SYS_futex, &word, FUTEX_WAKE_PRIVATE, 1);
	call_leave();
}
