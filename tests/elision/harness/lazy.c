#include "../suite.h"

#define LONGEST (2 * MIB)
#define SOURCE (MIB + LONGEST)

int source_file;
const char *source_bytes;
static char *staging;

char *map_with(size_t size, int flags, int fd)
{
	char *bytes = mmap(NULL, size, READ_WRITE, flags, fd, 0);

	assert_true(bytes != MAP_FAILED);
	return bytes;
}

char *map_pages(size_t size)
{
	char *room = mmap(NULL, size + 2 * PAGE, PROT_NONE, PRIVATE, -1, 0);

	assert_true(room != MAP_FAILED);
	assert_ptr_equal(mmap(room + PAGE, size, READ_WRITE, PRIVATE | MAP_FIXED, -1, 0),
			 room + PAGE);
	return room + PAGE;
}

/* Makes no large read, so each case decides when the shim sees its first. */
__attribute__((constructor)) static void open_source(void)
{
	uint64_t state = 1;

	source_file = must(memfd_create("source", MFD_CLOEXEC));
	must(ftruncate(source_file, SOURCE));
	uint64_t *words = (uint64_t *)map_with(SOURCE, MAP_SHARED | MAP_POPULATE, source_file);

	for (size_t i = 0; i < SOURCE / sizeof(*words); i++) {
		state = state * 6364136223846793005u + 1442695040888963407u;
		words[i] = state ^ state >> 32;
	}
	source_bytes = (const char *)words;
	staging = map_pages(LONGEST);
}

void read_into(char *to, size_t offset, size_t length)
{
	assert_returns(pread(source_file, to, length, offset), length);
}

void copy_into(char *to, size_t offset, size_t length)
{
	read_into(staging, offset, length);
	memcpy(to, staging, length);
}

char *check_load(struct site site, char *to, size_t offset, size_t length)
{
	copy_into(to, offset, length);
	check_lazy(site, to, length);
	return to;
}

bool elision_forced(void)
{
	const char *mode = getenv("ACCEL_ELIDE");

	return mode && strcmp(mode, "force") == 0;
}

size_t absent_pages(const char *bytes, size_t length)
{
	size_t absent = 0;

	for (uintptr_t page = (uintptr_t)bytes / PAGE * PAGE; page < (uintptr_t)bytes + length;
	     page += PAGE) {
		unsigned char state = 0;

		must(mincore((void *)page, PAGE, &state));
		absent += !(state & 1);
	}
	return absent;
}

void check_lazy(struct site site, const char *bytes, size_t length)
{
	size_t absent = absent_pages(bytes, length), pages = length / PAGE;

	if (elision_forced() ? absent <= pages / 2 : absent > 0)
		fail_at(site, "%zu of %zu pages are absent", absent, pages);
}

static void compare(struct site site, const char *how, const char *got, size_t offset,
		    size_t length)
{
	if (memcmp(got, source_bytes + offset, length) == 0)
		return;
	size_t at = 0;

	while (at < length - 1 && got[at] == source_bytes[offset + at])
		at++;
	fail_at(site, "when %s, byte %zu of %zu is %#hhx, expected %#hhx", how, at, length, got[at],
		source_bytes[offset + at]);
}

/* Keeps no state, so that signal handlers, threads and children may all use it. */
static char *write_out(struct site site, const char *bytes, size_t length)
{
	int file = must(memfd_create("written", MFD_CLOEXEC));

	check_returns(site, "write", write(file, bytes, length), length);
	char *written = map_with(length, MAP_SHARED | MAP_POPULATE, file);

	must(close(file));
	return written;
}

void check_written(struct site site, const char *bytes, size_t offset, size_t length)
{
	char *written = write_out(site, bytes, length);

	compare(site, "written", written, offset, length);
	must(munmap(written, length));
}

void check_touched(struct site site, const char *bytes, size_t offset, size_t length)
{
	compare(site, "touched", bytes, offset, length);
}

void check_filled(struct site site, const char *bytes, int byte, size_t length)
{
	char *written = write_out(site, bytes, length);

	for (size_t at = 0; at < length; at++)
		if (written[at] != (char)byte || bytes[at] != (char)byte)
			fail_at(site, "byte %zu is %#hhx when written and %#hhx when touched", at,
				written[at], bytes[at]);
	must(munmap(written, length));
}

void churn(size_t total)
{
	char *first = map_pages(SIZE), *second = map_pages(SIZE);

	for (size_t done = 0; done < total; done += SIZE) {
		read_into(first, 7777, SIZE);
		memcpy(second, first, SIZE);
	}
	must(munmap(first, SIZE));
	must(munmap(second, SIZE));
}
