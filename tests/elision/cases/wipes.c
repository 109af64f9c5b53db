/* Bytes that the program has wiped, or overwritten, are nowhere in its memory or its core. */
#include "../suite.h"

#include <strings.h>

/*
 * The copies of the secret that are tolerated. Vector registers hold a few, which end up on stacks
 * and in core dumps.
 */
#define STRAYS 64

/* Freed pages go back to the kernel only after a second, so a sooner end is the work of a wipe. */
#define SOON_MS (400 * slowness())

void __explicit_bzero_chk(void *bytes, size_t length, size_t room);

static char *in, *copy;

/* Reads and copies several messages, so that some of the extents are free again. */
static void take_secrets(void)
{
	int fd = secret_file(8 * SIZE);

	in = in ?: map_pages(SIZE + PAGE) + 16;
	copy = copy ?: map_pages(SIZE + PAGE) + 48;
	while (must(read(fd, in, SIZE)) > 0)
		memcpy(copy, in, SIZE);
	must(close(fd));
	assert_lazy(copy, SIZE);
	assert_true(secrets_in_private_memory() >= SIZE / SECRET_BYTES / 2);
}

static void assert_gone_soon(void)
{
	int64_t start = now_ms(), looked;

	await((looked = now_ms(), secrets_in_private_memory() <= STRAYS));
	assert_in_range(looked - start, 0, SOON_MS);
}

static void explicitly(void)
{
	take_secrets();
	explicit_bzero(in, SIZE);
	assert_int_equal(secrets_in(copy, SIZE), SIZE / SECRET_BYTES);
	explicit_bzero(copy, SIZE);
	assert_in_range(secrets_in_private_memory(), 0, STRAYS);

	/* Here the buffers no longer hold the secret, and the wipe meets no lazy page. */
	take_secrets();
	load(in, 0, SIZE);
	load(copy, 0, SIZE);
	must(madvise(in - 16, SIZE, MADV_DONTNEED));
	__explicit_bzero_chk(in, SIZE, SIZE);
	assert_in_range(secrets_in_private_memory(), 0, STRAYS);
	assert_holds(copy, 0, SIZE);
}

static void wipe_by_loop(volatile char *bytes, size_t length)
{
	while (length--)
		bytes[length] = 0;
}

static void by_plain_stores(void)
{
	take_secrets();
	memset(in, 0, SIZE);
	/* NOLINTNEXTLINE(clang-analyzer-security.insecureAPI.bzero): programs use it. */
	bzero(copy, SIZE);
	assert_gone_soon();
	take_secrets();
	wipe_by_loop(in, SIZE);
	wipe_by_loop(copy, SIZE);
	assert_gone_soon();
}

static void by_overwriting_and_unmapping(void)
{
	take_secrets();
	read_into(in, 0, SIZE);
	must(munmap(copy - 48, SIZE + PAGE));
	await(secrets_in_private_memory() <= STRAYS);
	assert_holds(in, 0, SIZE);
}

/* Reads one message, whose odd stripes are secret and whose even ones are of the source. */
static char *striped_message(size_t stripe, size_t length)
{
	int fd = must(memfd_create("striped", MFD_CLOEXEC));
	char *bytes = map_pages(length);

	for (size_t at = 0; at < length; at += 2 * stripe) {
		assert_returns(write(fd, source_bytes + at, stripe), stripe);
		secret_write(fd, stripe);
	}
	assert_returns(pread(fd, bytes, length, 0), length);
	assert_lazy(bytes, length);
	return bytes;
}

/* The extent lives on, with many views in no order, which must keep their bytes. */
static void in_an_extent_that_is_half_used(void)
{
	const size_t stripe = 32 * KIB, length = 2 * MIB, count = length / stripe / 2;
	char *bytes = striped_message(stripe, length), *kept = map_pages(length / 2);

	for (size_t i = 0; i < count; i++)
		memcpy(kept + i * 7 % count * stripe, bytes + i * 7 % count * 2 * stripe, stripe);
	must(munmap(bytes + length / 2, length / 2));
	for (size_t at = stripe; at < length / 2; at += 2 * stripe)
		must(madvise(bytes + at, stripe, MADV_DONTNEED));
	await(secrets_in_private_memory() <= STRAYS);
	assert_lazy(kept, length / 2);
	for (size_t i = 0; i < count; i++)
		assert_holds(kept + i * stripe, i * 2 * stripe, stripe);
	assert_holds(bytes, 0, stripe);
}

static long read_next(int fd)
{
	return read(fd, in, SIZE);
}

/* The waiting read has a staging buffer in which earlier messages have been. */
static void beside_a_read_that_waits(void)
{
	int ends[2];

	take_secrets();
	must(pipe(ends));
	struct task *reader = task_block(read_next, ends[0]);

	explicit_bzero(in, SIZE);
	explicit_bzero(copy, SIZE);
	assert_in_range(secrets_in_private_memory(), 0, STRAYS);
	assert_returns(write(ends[1], source_bytes, PAGE), PAGE);
	assert_returns(task_finish(reader), PAGE);
	assert_holds(in, 0, PAGE);
}

/* The first read keeps room for the rest of its message. The second is too short to be elided. */
static void after_short_reads(void)
{
	take_secrets();
	assert_returns(read(secret_file(SIZE / 2), in, SIZE), SIZE / 2);
	char *small = map_pages(SIZE);

	assert_returns(read(secret_file(2 * PAGE), small, SIZE), 2 * PAGE);
	explicit_bzero(small, SIZE);
	explicit_bzero(copy, SIZE);
	explicit_bzero(in, SIZE);
	assert_in_range(secrets_in_private_memory(), 0, STRAYS);
}

static long write_copy(int fd)
{
	return write(fd, copy, SIZE);
}

static void spares_the_bytes_of_a_write_that_waits(void)
{
	char got[PAGE];
	int ends[2];

	copy = lazy_pages(0);
	in = lazy_pages(1);
	must(pipe(ends));
	struct task *writer = task_block(write_copy, ends[1]);

	explicit_bzero(copy, PAGE);
	explicit_bzero(in, SIZE);
	for (size_t at = 0; at < SIZE; at += PAGE) {
		assert_returns(read(ends[0], got, PAGE), PAGE);
		assert_reads(got, at, PAGE);
	}
	assert_returns(task_finish(writer), SIZE);
}

static void wipe_both(int unused)
{
	(void)unused;
	explicit_bzero(in, SIZE);
	explicit_bzero(copy, SIZE);
	assert_in_range(secrets_in_private_memory(), 0, STRAYS);
}

static void in_a_child_alone(void)
{
	take_secrets();
	child_finish(child_start(wipe_both, -1));
	assert_int_equal(secrets_in(copy, SIZE), SIZE / SECRET_BYTES);
}

static void overwrite_and_abort(int unused)
{
	(void)unused;
	take_secrets();
	read_into(in, 0, SIZE);
	memcpy(copy, in, SIZE);
	abort();
}

static void from_the_core(void)
{
	cores_enable();
	lazy_pages(0);
	struct core core = core_collect(child_start(overwrite_and_abort, -1), SIGABRT);

	assert_in_range(secrets_in(core.file, core.size), 0, STRAYS);
	assert_in_range(core.size, 0, 32 * MIB);
}

static const struct suite_case cases[] = {
	CASE(explicitly),
	CASE(by_plain_stores),
	CASE(by_overwriting_and_unmapping),
	CASE(in_an_extent_that_is_half_used),
	CASE(beside_a_read_that_waits),
	CASE(after_short_reads),
	CASE(spares_the_bytes_of_a_write_that_waits),
	CASE(in_a_child_alone),
	CASE(from_the_core),
};

GROUP(wipes, cases);
