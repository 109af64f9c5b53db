/* Copies, and the program's own loads and stores. */
#include "model.h"

static void copy(const struct copy_call *call, struct span to, struct span from)
{
	char *result = call->make(BYTES_OF(to), BYTES_OF(from), to.length);

	assert_ptr_equal(result, BYTES_OF(to) + (call->returns_end ? to.length : 0));
	filled(to, call->name, SHADOW_OF(from), BYTES_OF(from));
}

void do_copy(void)
{
	struct span from = claim_source();

	copy(pick(copy_calls), claim_destination(from.length), from);
}

void do_copy_small(void)
{
	struct span from = part_of(claim(TO_READ), random_below(300));

	copy(pick(copy_calls), claim_destination(from.length), from);
}

/* A copy within one buffer. Half the time its ends are the same, or a few bytes or pages apart. */
void do_copy_within(void)
{
	struct span from = claim_destination(random_length());
	struct span to = part_of(from.buffer, from.length);
	const struct copy_call *call;

	if (one_in(2)) {
		size_t step = random_below(3) * (one_in(2) ? PAGE : 1);

		to.offset = one_in(2) ? from.offset - MIN(step, from.offset)
				      : MIN(from.offset + step, to.buffer->size - to.length);
	}
	bool overlap = to.offset < from.offset + to.length && from.offset < to.offset + to.length;

	do
		call = pick(copy_calls);
	while (overlap && !call->may_overlap);
	copy(call, to, from);
}

/* Reads an input, and copies it back and forth. Each copy is overwritten by later ones. */
void do_copy_chain(void)
{
	struct buffer *ends[] = { claim(TO_WRITE), claim(TO_WRITE) };
	struct span from = part_of(ends[0], random_length());

	read_noise(from);
	for (size_t link = 1, links = 2 + random_below(24); link <= links; link++) {
		struct span to = part_of(ends[link % 2], from.length);

		copy(pick(copy_calls), to, from);
		from = to;
	}
	check_by_writing(from);
}

/* A copy from ordinary memory onto memory that may be lazy. */
void do_copy_noise(void)
{
	struct span to = claim_destination(random_length());
	const char *bytes = random_noise(to.length);

	pick(copy_calls)->make(BYTES_OF(to), bytes, to.length);
	filled(to, "copy of noise", bytes, bytes);
}

/* The kernel pins the pages of one end, and copies to or from the other. */
void do_unhooked_copy(void)
{
	struct span from = claim_source();
	struct span to = claim_destination(from.length);
	struct iovec source = { BYTES_OF(from), to.length }, target = { BYTES_OF(to), to.length };

	if (one_in(2))
		assert_returns(process_vm_readv(getpid(), &target, 1, &source, 1, 0), to.length);
	else
		assert_returns(process_vm_writev(getpid(), &source, 1, &target, 1, 0), to.length);
	filled(to, "process_vm", SHADOW_OF(from), BYTES_OF(from));
}

void do_peek(void)
{
	struct span span = part_of(claim(TO_READ), 1 + random_below(64));

	compare(span, BYTES_OF(span));
}

void do_check_span(void)
{
	struct span span = claim_source();

	note(span, "touch", NULL);
	compare(span, BYTES_OF(span));
}

void do_poke(void)
{
	struct span span = claim_destination(1);
	const char *byte = random_noise(1);

	*BYTES_OF(span) = *byte;
	filled(span, "store", byte, NULL);
}

void do_fill(void)
{
	struct span span = claim_destination(random_length());
	int byte = (int)random_below(256);

	note(span, "memset", NULL);
	memset(BYTES_OF(span), byte, span.length);
	memset(SHADOW_OF(span), byte, span.length);
}
