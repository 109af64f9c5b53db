/* The buffers, who has claimed them, and what has happened to each. */
#include "model.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>

enum {
	BUFFERS = 32,
	MOST_CLAIMS = 4,
	WRITER = -1
};

unsigned long seed;
bool tracing;
void *(*plain_move)(void *to, const void *from, size_t length);

static struct buffer buffers[BUFFERS];

static _Thread_local struct {
	long number;
	uint64_t random;
	struct buffer *claimed[MOST_CLAIMS];
	int claim_count;
} operation;

/* The buffer that any thread filled last, so that bytes pass between threads while still lazy. */
static struct buffer *_Atomic last_filled = buffers;

void world_open(void)
{
	plain_move = dlsym(dlopen(LIBC_SO, RTLD_NOW | RTLD_NOLOAD), "memmove");
	assert_non_null(plain_move);
	operation_begin(0);
	noise_open();
	for (int i = 0; i < BUFFERS; i++) {
		buffers[i].shadow = mmap(NULL, LARGEST, READ_WRITE, PRIVATE, -1, 0);
		assert_true(buffers[i].shadow != MAP_FAILED);
		allocate(&buffers[i], i % 2);
	}
}

/* An operation's choices follow from the seed and its number, whatever came before it. */
void operation_begin(long number)
{
	operation.number = number;
	operation.random = (seed << 32) + number;
}

void operation_end(void)
{
	while (operation.claim_count > 0) {
		struct buffer *buffer = operation.claimed[--operation.claim_count];

		atomic_fetch_add(&buffer->claims, buffer->claims == WRITER ? 1 : -1);
	}
}

size_t random_below(size_t limit)
{
	uint64_t bits = operation.random += 0x9e3779b97f4a7c15;

	bits = (bits ^ bits >> 31) * 0xd6e8feb86659fd93;
	bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93;
	return (bits ^ bits >> 32) % limit;
}

size_t random_size(void)
{
	return 1 + random_below(one_in(12) ? LARGEST : 96 * KIB);
}

size_t random_length(void)
{
	size_t length = 1 + random_below(one_in(30) ? LARGEST : 36 * KIB);

	return one_in(4) ? roundup(length, PAGE) : length;
}

static bool try_claim(struct buffer *buffer, enum claim kind)
{
	int seen = buffer->claims;

	assert_true(operation.claim_count < MOST_CLAIMS);
	if (seen == WRITER || (seen > 0 && kind == TO_WRITE) ||
	    !atomic_compare_exchange_strong(&buffer->claims, &seen,
					    kind == TO_WRITE ? WRITER : seen + 1))
		return false;
	operation.claimed[operation.claim_count++] = buffer;
	return true;
}

/* There are more buffers of each kind than all threads can claim together. */
static struct buffer *claim_among(size_t first, size_t stride, enum claim kind)
{
	while (!try_claim(&buffers[first], kind))
		first = (first + stride) % BUFFERS;
	return &buffers[first];
}

struct buffer *claim(enum claim kind)
{
	return claim_among(random_below(BUFFERS), 1, kind);
}

struct buffer *claim_mapped(void)
{
	return claim_among(random_below(BUFFERS) | 1, 2, TO_WRITE);
}

struct span whole(struct buffer *buffer)
{
	return (struct span){ buffer, 0, buffer->size };
}

struct span part_of(struct buffer *buffer, size_t length)
{
	struct span span = { buffer, 0, MIN(length, buffer->size) };

	span.offset = random_below(buffer->size - span.length + 1);
	size_t past_page = (uintptr_t)BYTES_OF(span) % PAGE;

	/* On a page boundary, or one byte to either side of it. */
	if (one_in(3) && past_page > 0 && past_page < span.offset)
		span.offset -= past_page + 1 - random_below(3);
	return span;
}

struct span pages_of(struct span span)
{
	size_t skipped = MIN(-(uintptr_t)BYTES_OF(span) % PAGE, span.length);

	return (struct span){ span.buffer, span.offset + skipped,
			      (span.length - skipped) / PAGE * PAGE };
}

struct span claim_source(void)
{
	struct buffer *buffer = last_filled;

	if (one_in(2) || !try_claim(buffer, TO_READ))
		buffer = claim(TO_READ);
	if (one_in(3) || buffer->latest_offset + buffer->latest_length > buffer->size)
		return part_of(buffer, random_length());
	return (struct span){ buffer, buffer->latest_offset, buffer->latest_length };
}

struct span claim_destination(size_t length)
{
	return part_of(claim(TO_WRITE), length);
}

static void print_event(const struct event *event)
{
	print_error("  %ld: %s %p to %p (%zu bytes), other end %p\n", event->operation, event->what,
		    event->at, event->at + event->length, event->length, event->other);
}

void note(struct span span, const char *what, const void *other)
{
	struct event event = { operation.number, what, BYTES_OF(span), span.length, other };

	span.buffer->history[span.buffer->event_count++ % HISTORY] = event;
	if (tracing)
		print_event(&event);
}

void filled(struct span span, const char *what, const char *bytes, const void *other)
{
	note(span, what, other);
	plain_move(SHADOW_OF(span), bytes, span.length);
	if (span.length >= PAGE) {
		span.buffer->latest_offset = span.offset;
		span.buffer->latest_length = span.length;
		last_filled = span.buffer;
	}
}

void cleared(struct span span, const char *what)
{
	note(span, what, NULL);
	memset(SHADOW_OF(span), 0, span.length);
}

void compare(struct span span, const char *got)
{
	const char *expected = SHADOW_OF(span);
	unsigned int events = span.buffer->event_count;
	size_t first = 0, end = span.length;

	if (memcmp(got, expected, span.length) == 0)
		return;
	while (first < end && got[first] == expected[first])
		first++;
	while (end > first && got[end - 1] == expected[end - 1])
		end--;
	print_error("the buffer of %zu bytes at %p has seen:\n", span.buffer->size,
		    span.buffer->bytes);
	for (unsigned int i = events - MIN(events, HISTORY); i < events; i++)
		print_event(&span.buffer->history[i % HISTORY]);
	fail_at(HERE, "wrong bytes from %p to %p when %s; the first is %#hhx, expected %#hhx",
		BYTES_OF(span) + first, BYTES_OF(span) + end,
		got == BYTES_OF(span) ? "touched" : "written out", got[first], expected[first]);
}

void check_all(void)
{
	for (struct buffer *buffer = buffers; buffer < buffers + BUFFERS; buffer++) {
		if (!try_claim(buffer, TO_READ))
			continue;
		check_by_writing(whole(buffer));
		compare(whole(buffer), buffer->bytes);
		operation_end();
	}
}
