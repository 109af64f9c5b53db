/*
 * vfork(). What the shim does around it is in process/exec.c.
 *
 * The child returns first and then overwrites the stack, so the hook can have no frame of its own.
 * That takes assembly. On other architectures vfork() is not hooked.
 */
#include <unistd.h>

#include "shim/hooks/hook.h"
#include "shim/process/process.h"

#ifdef __x86_64__

/* The child runs with the parent's thread-local storage, so the two share this. */
static _Thread_local void *saved_return_address;

/* The calling convention returns these in rax and rdx. */
struct two_words {
	uintptr_t first, second;
};

struct two_words vfork_begin(void *return_address);
struct two_words vfork_end(pid_t result);

/* Returns libc's vfork(), and whether vfork_end() must follow it. */
__attribute__((used)) struct two_words vfork_begin(void *return_address)
{
	struct two_words plan = { (uintptr_t)REAL(vfork), false };

	plan.second = process_before_vfork();
	if (plan.second)
		saved_return_address = return_address;
	return plan;
}

/* Runs in the child, and later in the parent. Returns @result, and where to return it to. */
__attribute__((used)) struct two_words vfork_end(pid_t result)
{
	/* Read the address before signals are unblocked, since a handler might call vfork() too. */
	struct two_words ending = { (uintptr_t)result, (uintptr_t)saved_return_address };

	process_after_vfork(result);
	return ending;
}

/*
 * The child leaves by a jump, since its return would use up the parent's shadow stack entry.
 * While the return address is off the stack, an unwinder is told that the stack ends here.
 */
EXPORT __attribute__((naked, no_stack_protector)) pid_t vfork(void)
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
