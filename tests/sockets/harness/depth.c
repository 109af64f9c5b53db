#include "depth.h"
#include "../suite.h"

#include <sys/mman.h>
#include <ucontext.h>

enum {
	STACK_BYTES = 256 * 1024,
	PAINT = 0xa5
};

void *guarded_stack(size_t size)
{
	const size_t guard = getpagesize();
	char *memory = mmap(NULL, guard + size, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);

	assert_true(memory != MAP_FAILED);
	must(mprotect(memory, guard, PROT_NONE));
	return memory + guard;
}

void check_depth(struct site site, const char *name, void (*function)(void), size_t most)
{
	static ucontext_t caller, coroutine;
	static unsigned char *stack;
	size_t untouched;

	stack = memset(guarded_stack(STACK_BYTES), PAINT, STACK_BYTES);
	must(getcontext(&coroutine));
	coroutine.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = STACK_BYTES };
	coroutine.uc_link = &caller;
	makecontext(&coroutine, function, 0);
	must(swapcontext(&caller, &coroutine));
	for (untouched = 0; stack[untouched] == PAINT;)
		untouched++;
	print_message("%s() took %zu bytes of stack\n", name, STACK_BYTES - untouched);
	if (STACK_BYTES - untouched > most)
		fail_at(site, "%s() may take only %zu bytes of stack", name, most);
}
