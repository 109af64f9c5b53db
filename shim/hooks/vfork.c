/*
 * vfork(). Its child has a copy of our descriptors but shares our table of them. If another thread
 * finished a hand-back meanwhile, the child would keep the placeholder socket with no entry to say
 * so, and pass that dead socket to its program. So the process lock is reserved from vfork() until
 * the child's first exec, or its end. That also keeps the child from inheriting a raised limit
 * (files/limit.h).
 *
 * The child may also be killed inside a hook. The parent then cleans up (process/killed_child.c).
 *
 * The child returns first and then overwrites the stack, so the hook can have no frame of its own.
 * That takes assembly. On other architectures vfork() is not hooked.
 */
#include <unistd.h>

#include "shim/hooks/hook.h"
#include "shim/process/process.h"

#ifdef __x86_64__

/* The child runs with the parent's thread-local storage, so this is shared between the two. */
static _Thread_local struct {
	void *return_address;
	uint64_t signal_mask;
	struct thread thread;
} pending;

/* Returned in rax and rdx. */
struct two_words {
	uintptr_t first, second;
};

struct two_words vfork_begin(void *return_address);
struct two_words vfork_end(pid_t result);

static void set_signal_mask(uint64_t mask, uint64_t *old)
{
	sys(SYS_rt_sigprocmask, SIG_SETMASK, &mask, old, SIGNAL_BYTES);
}

/* Returns libc's vfork(), and whether vfork_end() must follow it. */
__attribute__((used)) struct two_words vfork_begin(void *return_address)
{
	struct two_words plan = { (uintptr_t)REAL(vfork), false };

	if (load_relaxed(&shim_is_disabled) || in_vfork_child())
		return plan;
	/* A handler that called vfork() would overwrite `pending`. The child's signals are its own,
	 * so they cannot be deferred in the usual way. */
	set_signal_mask(UINT64_MAX, &pending.signal_mask);
	process_lock_reserve();
	pending.thread = self;
	pending.return_address = return_address;
	plan.second = true;
	return plan;
}

/* Runs in the child, and later in the parent. Returns @result, and where to return it to. */
__attribute__((used)) struct two_words vfork_end(pid_t result)
{
	/* Before any signal is let in, whose handler might call vfork() too. */
	struct two_words ending = { (uintptr_t)result, (uintptr_t)pending.return_address };

	if (result && self.depth != pending.thread.depth)
		process_after_killed_child(&pending.thread);
	if (result)
		process_lock_unreserve();
	set_signal_mask(pending.signal_mask, NULL);
	return ending;
}

/*
 * The child leaves by a jump, since its return would use up the parent's shadow stack entry.
 * While the return address is off the stack, an unwinder is told that the stack ends here.
 */
__attribute__((naked, no_stack_protector)) pid_t vfork(void)
{
	__asm__("	mov (%rsp), %rdi\n"
		"	sub $8, %rsp\n"
		"	.cfi_adjust_cfa_offset 8\n"
		"	call vfork_begin\n"
		"	add $8, %rsp\n"
		"	.cfi_adjust_cfa_offset -8\n"
		"	test %rdx, %rdx\n"
		"	jnz 1f\n"
		"	jmp *%rax\n"
		"1:	add $8, %rsp\n"
		"	.cfi_undefined %rip\n"
		"	call *%rax\n"
		"	mov %eax, %edi\n"
		"	call vfork_end\n"
		"	test %eax, %eax\n"
		"	jnz 2f\n"
		"	jmp *%rdx\n"
		"2:	push %rdx\n"
		"	ret\n");
}

#endif
