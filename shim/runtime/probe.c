#include "shim/runtime/probe.h"

#include <linux/futex.h>

#include "shim/runtime/call.h"

#define KNOWN_PAGES 8

enum access {
	READING = 1,
	WRITING = 2
};

/* How often probe_forget() has been called. */
static _Atomic uint64_t changes;

/* A cache of pages that were accessible. Each entry has the allowed accesses in its low bits. */
static _Thread_local struct {
	uint64_t changes;
	uintptr_t pages[KNOWN_PAGES];
} known;

void probe_forget(void)
{
	atomic_fetch_add(&changes, 1);
}

/*
 * Has the kernel try the access, with no other effect. rt_sigprocmask reads its signal set before
 * it rejects an invalid operation, and FUTEX_WAKE_OP adds 0 to a word.
 */
static bool kernel_faults(uintptr_t address, enum access access)
{
	uintptr_t word = address / SIGNAL_BYTES * SIGNAL_BYTES;

	if (access == READING)
		return !word || sys(SYS_rt_sigprocmask, -1, word, NULL, SIGNAL_BYTES) == -EFAULT;
	return sys(SYS_futex, word, FUTEX_WAKE_OP_PRIVATE, 0, 0, word,
		   FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0)) == -EFAULT;
}

static bool allows(uintptr_t address, enum access access)
{
	uintptr_t page = address / PAGE_BYTES * PAGE_BYTES;
	uintptr_t *entry = &known.pages[address / PAGE_BYTES % KNOWN_PAGES];

	if (likely(*entry - page < PAGE_BYTES && *entry & access))
		return true;
	if (kernel_faults(address, access))
		return false;
	*entry = page | READING | access;
	return true;
}

static bool probe(uintptr_t start, size_t length, enum access access)
{
	uint64_t now = load_relaxed(&changes);

	if (unlikely(known.changes != now)) {
		for (size_t i = 0; i < KNOWN_PAGES; i++)
			known.pages[i] = 0;
		known.changes = now;
	}
	if (start + length < start)
		return false;
	for (uintptr_t at = start; at < start + length; at = (at | (PAGE_BYTES - 1)) + 1) {
		if (!allows(at, access))
			return false;
	}
	return true;
}

bool probe_can_read(const void *memory, size_t length)
{
	return probe((uintptr_t)memory, length, READING);
}

bool probe_can_write(void *memory, size_t length)
{
	return probe((uintptr_t)memory, length, WRITING);
}
