#include "world.h"

#include "../sockets/harness/raw.h"

#include <err.h>
#include <string.h>

struct world world;
/* The last is a symbolic link to the first, until a call replaces it. */
const char *const names[NAMES] = { "a.log", "b.log", "c.log", "plain", "link" };
const char *program;
char buffer[MOST_BYTES];

static struct call calls[256];
static uint32_t call_count;
static uint64_t state;

void call_add(struct call call, int weight)
{
	while (weight--) {
		if (call_count == COUNT(calls))
			errx(2, "too many calls");
		calls[call_count++] = call;
	}
}

const struct call *any_call(void)
{
	return &calls[pick(call_count)];
}

static uint32_t next(uint64_t *from)
{
	*from = (*from ^ *from >> 29) * 6364136223846793005u + 1442695040888963407u;
	return *from >> 32;
}

void choices_begin(void)
{
	state = (uint64_t)world.seed << 32 | world.step;
	next(&state);
}

uint32_t pick(uint32_t count)
{
	return next(&state) % count;
}

uint32_t variant(uint32_t count)
{
	uint32_t chosen = pick(count);

	printf(" #%u", chosen);
	return chosen;
}

int *any_slot(void)
{
	return &world.slots[pick(SLOTS)];
}

const char *any_name(void)
{
	return names[ONE_OF(0, 0, 0, 1, 1, 2, 3, 4)];
}

size_t any_size(void)
{
	return pick(pick(30) ? ONE_OF(3, 100, 100, 5000) : MOST_BYTES);
}

off_t any_offset(void)
{
	return pick(ONE_OF(1, 100, 5000, 50000));
}

char *any_bytes(void)
{
	static uint32_t noise[MOST_BYTES / 2];
	static uint64_t source;

	if (!source)
		for (size_t i = 0; i < COUNT(noise); i++)
			noise[i] = next(&source);
	return (char *)noise + pick(MOST_BYTES);
}

long show(long result)
{
	if (result < 0)
		printf(" %s", strerrorname_np(errno));
	else
		printf(" %ld", result);
	return result;
}

static uint64_t hash(uint64_t sum, const char *bytes, long count)
{
	long i = 0;

	for (; i + 8 <= count; i += 8) {
		uint64_t word;

		__builtin_memcpy(&word, bytes + i, 8);
		sum = (sum ^ sum >> 31 ^ word) * 1099511628211u;
	}
	for (; i < count; i++)
		sum = (sum ^ (unsigned char)bytes[i]) * 1099511628211u;
	return sum;
}

long show_bytes(const void *bytes, long count)
{
	if (count > 0)
		printf(" [%016lx]", hash(1, bytes, count));
	return count;
}

void show_file(const char *name, bool raw)
{
	int fd = raw ? RAW(openat, AT_FDCWD, name, O_RDONLY) : open(name, O_RDONLY);
	uint64_t sum = 1;
	long size = 0, count;

	if (fd < 0) {
		show(fd);
		return;
	}
	while ((count = raw ? RAW(read, fd, buffer, MOST_BYTES) : read(fd, buffer, MOST_BYTES)) >
	       0) {
		sum = hash(sum, buffer, count);
		size += count;
	}
	printf(" %s:%ld[%016lx]", name, count < 0 ? count : size, sum);
	if (raw)
		RAW(close, fd, 0, 0);
	else
		close(fd);
}

long fill_slot(int *slot, long fd)
{
	if (fd >= 0) {
		if (*slot >= 0 && *slot != fd)
			show(close(*slot));
		*slot = fd;
	}
	return fd;
}
