#include "shim/runtime/seccomp.h"

#include <linux/audit.h>
#include <linux/seccomp.h>
#include <string.h>

#include "common/abi/shim_calls.h"
#include "shim/runtime/libc.h"

#ifdef __x86_64__
#define OWN_ARCHITECTURE AUDIT_ARCH_X86_64
#else
#define OWN_ARCHITECTURE AUDIT_ARCH_AARCH64
#endif

#define WORDS (sizeof(struct call_set) / sizeof(uint64_t))
#define CALL_COUNT (64 * WORDS)

/*
 * How a filter is marked. Linux fails munmap() of this unaligned address with EINVAL, but a marked
 * filter fails it with an errno that Linux does not use: MARK_ERRNO plus an enum spared.
 * The mark is part of the filter,
 * so it is inherited with it, whatever becomes of the environment. The dynamic linker calls
 * munmap() too, so any filter under which a program can start allows that call.
 */
#define MARK_ADDRESS 0x5acce1
#define MARK_ERRNO 3900

#define NUMBER(name) SYS_##name,
static const uint16_t socket_calls[] = { SHIM_CALLS(NUMBER) SERVED_CALLS(NUMBER) };
static const uint16_t keeper_calls[] = { KEEPER_CALLS(NUMBER) };
#undef NUMBER

/*
 * For each system call, how many filters forbid it, counting those that are being installed. A
 * count that reaches FORBIDDEN_FOR_GOOD stays there.
 */
static _Atomic uint8_t forbidden[CALL_COUNT];
#define FORBIDDEN_FOR_GOOD UINT8_MAX

static _Atomic bool has_read_mark, inherited;

static bool contains(const struct call_set *set, uint32_t number)
{
	return set->words[number / 64] & bit_of(number);
}

static void add_all(struct call_set *set, const uint16_t *calls, size_t count)
{
	for (size_t i = 0; i < count; i++)
		set->words[calls[i] / 64] |= bit_of(calls[i]);
}

/* The calls that a filter is known to allow, given what it has @spared. */
static struct call_set calls_for(enum spared spared)
{
	struct call_set calls = { { 0 } };

	if (spared >= SPARES_FAST_PATH)
		add_all(&calls, socket_calls, ARRAY_SIZE(socket_calls));
	if (spared == SPARES_ALL)
		add_all(&calls, keeper_calls, ARRAY_SIZE(keeper_calls));
	return calls;
}

/*
 * Looks for an inherited filter. Hooks may run before the constructor, so the first system call
 * does this.
 */
COLD static void read_mark(void)
{
	long spared = -unchecked_sys(SYS_munmap, MARK_ADDRESS, 0) - MARK_ERRNO;

	if (spared >= SPARES_NOTHING && spared <= SPARES_ALL) {
		const struct call_set allowed = calls_for((enum spared)spared);

		for (uint32_t number = 0; number < CALL_COUNT; number++) {
			if (!contains(&allowed, number))
				atomic_store(&forbidden[number], FORBIDDEN_FOR_GOOD);
		}
		store_relaxed(&inherited, true);
	}
	store_release(&has_read_mark, true);
}

bool seccomp_allows(long number)
{
	if (unlikely(!load_acquire(&has_read_mark)))
		read_mark();
	return !load_relaxed(&forbidden[(size_t)number % CALL_COUNT]);
}

bool seccomp_is_inherited(void)
{
	if (!load_acquire(&has_read_mark))
		read_mark();
	return load_relaxed(&inherited);
}

static void add_to_counts(const struct call_set *calls, int change)
{
	for (uint32_t number = 0; number < CALL_COUNT; number++) {
		uint8_t count = atomic_load(&forbidden[number]);

		while (contains(calls, number) && count != FORBIDDEN_FOR_GOOD &&
		       !atomic_compare_exchange_weak(&forbidden[number], &count,
						     (uint8_t)(count + change)))
			continue;
	}
}

void seccomp_forbid(const struct call_set *calls)
{
	add_to_counts(calls, 1);
}

void seccomp_allow_again(const struct call_set *calls)
{
	add_to_counts(calls, -1);
}

/*
 * Whether @filter allows the call @number whatever its arguments are. This interprets the filter as
 * the kernel does to fill its own cache: a filter that reads an argument counts as refusing. The
 * kernel has not validated @filter yet.
 */
static bool always_allows(const struct sock_fprog *filter, uint32_t number)
{
	uint32_t value = 0;

	for (uint64_t at = 0; at < filter->len; at++) {
		const struct sock_filter step = filter->filter[at];

		switch (step.code) {
		case BPF_LD | BPF_W | BPF_ABS:
			if (step.k > offsetof(struct seccomp_data, arch))
				return false;
			value = step.k == offsetof(struct seccomp_data, nr) ? number
									    : OWN_ARCHITECTURE;
			break;
		case BPF_ALU | BPF_AND | BPF_K:
			value &= step.k;
			break;
		case BPF_JMP | BPF_JA:
			at += step.k;
			break;
		case BPF_JMP | BPF_JEQ | BPF_K:
			at += value == step.k ? step.jt : step.jf;
			break;
		case BPF_JMP | BPF_JGE | BPF_K:
			at += value >= step.k ? step.jt : step.jf;
			break;
		case BPF_JMP | BPF_JGT | BPF_K:
			at += value > step.k ? step.jt : step.jf;
			break;
		case BPF_JMP | BPF_JSET | BPF_K:
			at += value & step.k ? step.jt : step.jf;
			break;
		case BPF_RET | BPF_K:
			return step.k == SECCOMP_RET_ALLOW;
		default:
			return false;
		}
	}
	return false;
}

struct call_set seccomp_calls_stopped_by(const struct sock_fprog *filter)
{
	struct call_set stopped = { { 0 } };

	for (uint32_t number = 0; number < CALL_COUNT; number++) {
		if (!filter || !always_allows(filter, number))
			stopped.words[number / 64] |= bit_of(number);
	}
	return stopped;
}

static bool is_spared(enum spared spared, const struct call_set *stopped)
{
	const struct call_set needed = calls_for(spared);

	for (uint32_t number = 0; number < CALL_COUNT; number++) {
		if (contains(&needed, number) &&
		    (!seccomp_allows(number) || (stopped && contains(stopped, number))))
			return false;
	}
	return true;
}

enum spared seccomp_spares(const struct call_set *stopped)
{
	if (is_spared(SPARES_ALL, stopped))
		return SPARES_ALL;
	return is_spared(SPARES_FAST_PATH, stopped) ? SPARES_FAST_PATH : SPARES_NOTHING;
}

void seccomp_mark(struct sock_filter *steps, const struct sock_fprog *filter, enum spared spared)
{
	const struct sock_filter mark[SECCOMP_MARK_STEPS] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_munmap, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, MARK_ADDRESS, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (MARK_ERRNO + spared)),
		/*
		 * A filter expects its accumulator to start as 0. Clearing it with BPF_LD | BPF_IMM
		 * would keep the kernel from caching the filter's results.
		 */
		BPF_STMT(BPF_ALU | BPF_AND | BPF_K, 0),
	};

	memcpy(steps, mark, sizeof(mark));
	memcpy(steps + SECCOMP_MARK_STEPS, filter->filter, filter->len * sizeof(*steps));
}
