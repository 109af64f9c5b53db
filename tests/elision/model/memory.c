/* Memory that comes, goes, moves and changes its protection. */
#include "model.h"

#include <malloc.h>

/* Allocators and runtimes make these calls in all three ways. */
#define ANY_WAY(name, ...)                              \
	(one_in(3)   ? (long)name(__VA_ARGS__)          \
	 : one_in(4) ? syscall(SYS_##name, __VA_ARGS__) \
		     : BARE(name, __VA_ARGS__))

static char *map(void *at, size_t size, int flags)
{
	char *bytes = mmap(at, size, READ_WRITE, PRIVATE | flags, -1, 0);

	assert_true(bytes != MAP_FAILED);
	return bytes;
}

static void allocate_block(struct buffer *buffer)
{
	bool zeroed = one_in(3);

	if (zeroed)
		buffer->bytes = calloc(1, buffer->size);
	else
		buffer->bytes = one_in(5) ? memalign(PAGE, buffer->size) : malloc(buffer->size);
	assert_non_null(buffer->bytes);
	size_t usable = malloc_usable_size(buffer->bytes);

	assert_true(usable >= buffer->size);
	if (zeroed) {
		cleared(whole(buffer), "calloc");
		return;
	}
	if (one_in(4))
		buffer->size = MIN(usable, LARGEST);
	note(whole(buffer), "malloc", NULL);
	read_noise(whole(buffer));
}

void allocate(struct buffer *buffer, bool mapped)
{
	buffer->mapped = mapped;
	buffer->is_split = false;
	buffer->size = mapped ? roundup(random_size(), PAGE) : random_size();
	if (!mapped) {
		allocate_block(buffer);
		return;
	}
	buffer->bytes = map(NULL, buffer->size, 0);
	cleared(whole(buffer), "mmap");
}

void do_replace(void)
{
	struct buffer *buffer = claim(TO_WRITE);

	note(whole(buffer), buffer->mapped ? "munmap" : "free", NULL);
	if (buffer->mapped)
		must(ANY_WAY(munmap, buffer->bytes, buffer->size));
	else
		free(buffer->bytes);
	allocate(buffer, buffer->mapped);
}

/* Records that the buffer has moved or changed its size, and returns the part that is new. */
static struct span moved(struct buffer *buffer, const char *what, char *bytes, size_t size)
{
	size_t kept = MIN(size, buffer->size);
	const char *from = buffer->bytes;

	assert_true(bytes && bytes != MAP_FAILED);
	buffer->bytes = bytes;
	buffer->size = size;
	note(whole(buffer), what, from);
	return (struct span){ buffer, kept, size - kept };
}

void do_resize_block(void)
{
	struct buffer *buffer = claim(TO_WRITE);
	size_t size = random_size();

	while (buffer->mapped) {
		operation_end();
		buffer = claim(TO_WRITE);
	}
	read_noise(moved(buffer, "realloc", realloc(buffer->bytes, size), size));
}

/* The old range stays mapped, and reads as zeros. */
static void move_and_keep(struct buffer *buffer)
{
	char *old = buffer->bytes;
	size_t size = buffer->size;
	int flags = MREMAP_MAYMOVE | MREMAP_DONTUNMAP;

	moved(buffer, "mremap DONTUNMAP", (char *)ANY_WAY(mremap, old, size, size, flags, NULL),
	      size);
	assert_int_equal(old[random_below(size)], 0);
	must(ANY_WAY(munmap, old, size));
}

/* Moves the buffer over another one, which is then allocated anew. */
static void move_onto_another(struct buffer *buffer)
{
	struct buffer *victim = claim_mapped();
	long bytes = ANY_WAY(mremap, buffer->bytes, buffer->size, victim->size,
			     MREMAP_MAYMOVE | MREMAP_FIXED, victim->bytes);

	cleared(moved(buffer, "mremap FIXED", (char *)bytes, victim->size), "growth");
	allocate(victim, true);
}

void do_remap(void)
{
	struct buffer *buffer = claim_mapped();
	size_t size = roundup(random_size(), PAGE);

	if (buffer->is_split)
		size = MIN(size, buffer->size);
	if (!buffer->is_split && one_in(6)) {
		move_and_keep(buffer);
	} else if (!buffer->is_split && one_in(4)) {
		move_onto_another(buffer);
	} else {
		long bytes = ANY_WAY(mremap, buffer->bytes, buffer->size, size, MREMAP_MAYMOVE);

		cleared(moved(buffer, "mremap", (char *)bytes, size), "growth");
	}
}

void do_map_over(void)
{
	struct span span = pages_of(part_of(claim_mapped(), random_length()));

	if (span.length == 0)
		return;
	map(BYTES_OF(span), span.length, MAP_FIXED);
	span.buffer->is_split = true;
	cleared(span, "mmap FIXED");
}

void do_unmap_end(void)
{
	struct buffer *buffer = claim_mapped();
	size_t cut = random_below(buffer->size / PAGE) * PAGE;
	struct span gone = { buffer, one_in(2) ? 0 : buffer->size - cut, cut };

	if (cut == 0)
		return;
	note(gone, "munmap", NULL);
	must(ANY_WAY(munmap, BYTES_OF(gone), cut));
	buffer->size -= cut;
	if (gone.offset == 0) {
		buffer->bytes += cut;
		plain_move(buffer->shadow, buffer->shadow + cut, buffer->size);
	}
}

void do_discard(void)
{
	struct span span = pages_of(claim_destination(random_length()));

	if (span.length == 0)
		return;
	must(ANY_WAY(madvise, BYTES_OF(span), span.length, MADV_DONTNEED));
	cleared(span, "MADV_DONTNEED");
}

/* MADV_FREE: until it is next written, each page may turn into zeros. */
void do_free_lazily(void)
{
	struct span span = pages_of(claim_destination(random_length()));

	if (span.length == 0)
		return;
	note(span, "MADV_FREE", NULL);
	must(ANY_WAY(madvise, BYTES_OF(span), span.length, MADV_FREE));
	if (one_in(2)) {
		read_noise(span);
		return;
	}
	for (size_t done = 0; done < span.length; done += PAGE) {
		struct span page = { span.buffer, span.offset + done, PAGE };
		char *bytes = BYTES_OF(page);

		*(volatile char *)bytes = 0;
		*SHADOW_OF(page) = 0;
		if (memcmp(bytes, bytes + 1, PAGE - 1) == 0)
			cleared(page, "dropped page");
		compare(page, bytes);
	}
}

void do_protect(void)
{
	struct span span = pages_of(claim_destination(random_length()));
	static _Thread_local int file = -1;
	bool readable = one_in(2);

	if (span.length == 0)
		return;
	if (file < 0)
		file = stream_file(PAGE);
	note(span, readable ? "PROT_READ" : "PROT_NONE", NULL);
	must(mprotect(BYTES_OF(span), span.length, readable ? PROT_READ : PROT_NONE));
	span.buffer->is_split = true;
	assert_fails(pread(file, BYTES_OF(span), span.length, 0), EFAULT);
	if (readable)
		check_by_writing(span);
	else
		assert_fails(pwrite(file, BYTES_OF(span), span.length, 0), EFAULT);
	if (readable && one_in(2))
		compare(span, BYTES_OF(span));
	must(mprotect(BYTES_OF(span), span.length, READ_WRITE));
}
