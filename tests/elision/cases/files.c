/* Files, and the ways into memory that the shim does not hook. */
#include "../suite.h"

#include <linux/futex.h>

static int disk_file(int flags)
{
	int file = open("/var/tmp", O_TMPFILE | O_RDWR | flags, 0600);

	if (file < 0 && (errno == EINVAL || errno == EOPNOTSUPP))
		cannot_run("/var/tmp offers no unnamed files for direct I/O");
	return must(file);
}

static void later_changes_to_the_file_do_not_show(void)
{
	int file = must(memfd_create("changing", 0));
	char *bytes = map_pages(SIZE);

	assert_returns(write(file, lazy_pages(1), SIZE), SIZE);
	assert_returns(pread(file, bytes, SIZE, 0), SIZE);
	assert_lazy(bytes, SIZE);
	memset(map_with(SIZE, MAP_SHARED, file), 0, SIZE);
	must(ftruncate(file, 0));
	assert_holds(bytes, 1, SIZE);
}

/* The program's buffer is aligned, though the read that its bytes came from was not. */
static void direct_io(void)
{
	int file = disk_file(O_DIRECT);
	char *odd = map_pages(2 * SIZE) + 13, *aligned = map_pages(SIZE), *got = lazy_pages(0);

	read_into(odd, 0, SIZE + 7);
	memcpy(aligned, odd + 7, SIZE);
	assert_lazy(aligned, SIZE);
	assert_returns(write(file, aligned, SIZE), SIZE);
	assert_returns(pread(file, got, SIZE, 0), SIZE);
	assert_holds(got, 7, SIZE);
}

/* Whether a misaligned buffer is refused depends on the file system. */
static void misaligned_direct_io(void)
{
	int file = disk_file(O_DIRECT);
	char *shared = map_with(2 * SIZE, MAP_SHARED | MAP_ANONYMOUS, -1) + 1;
	char *odd = load(map_pages(2 * SIZE) + 1, 0, SIZE);

	assert_returns(write(file, source_bytes, SIZE), SIZE);
	assert_returns(pwrite(file, odd, SIZE, 0), BARE(pwrite64, file, source_bytes + 1, SIZE, 0));
	assert_returns(pread(file, odd, SIZE, 0), BARE(pread64, file, shared, SIZE, 0));
}

enum {
	RECORDS = 6
};

#define RECORD (2 * MIB)

static long append_records(int file)
{
	static atomic_int writers;
	size_t offset = ++writers;
	char *record = map_pages(RECORD);

	for (size_t at = 0; at < RECORD; at += 2 * PAGE)
		read_into(record + at, offset + at, 2 * PAGE);
	for (int i = 0; i < RECORDS; i++)
		assert_returns(write(file, record, RECORD), RECORD);
	return 0;
}

/* A record of hundreds of pieces is still one write. */
static void appends_do_not_interleave(void)
{
	int file = disk_file(O_APPEND);

	lazy_pages(0);
	struct task *other = task_start(append_records, file);

	append_records(file);
	task_finish(other);
	assert_returns(lseek(file, 0, SEEK_CUR), 2 * RECORDS * RECORD);
	char *records = map_with(2 * RECORDS * RECORD, MAP_SHARED, file);

	for (char *at = records; at < records + 2 * RECORDS * RECORD; at += RECORD)
		assert_reads(at, memcmp(at, source_bytes + 1, 8) == 0 ? 1 : 2, RECORD);
}

static void file_size_limit_cuts_a_write_short(void)
{
	int file = must(memfd_create("limited", 0));
	char *bytes = lazy_pages(3);

	count_signal(SIGXFSZ, 0);
	set_limit(RLIMIT_FSIZE, SIZE / 2);
	assert_returns(write(file, bytes, SIZE), SIZE / 2);
	assert_int_equal(signals_counted(), 0);
	assert_fails(write(file, bytes, SIZE), EFBIG);
	assert_int_equal(signals_counted(), 1);
	assert_reads(map_with(SIZE, MAP_SHARED, file), 3, SIZE / 2);
}

static void devices(void)
{
	char *bytes = lazy_pages(0);

	assert_returns(write(must(open("/dev/null", O_WRONLY)), bytes, SIZE), SIZE);
	assert_fails(write(must(open("/dev/full", O_WRONLY)), bytes, SIZE), ENOSPC);
	assert_returns(read(must(open("/dev/zero", O_RDONLY)), bytes, SIZE), SIZE);
	assert_filled(bytes, 0, SIZE);
}

/* libc makes these reads, writes and copies without passing the hooks. */
static void standard_io(void)
{
	FILE *file = fdopen(must(memfd_create("stdio", 0)), "w+");
	char *got = lazy_pages(0);

	assert_returns(fwrite(lazy_pages(8), 1, SIZE, file), SIZE);
	rewind(file);
	assert_returns(fread(got, 1, SIZE, file), SIZE);
	assert_holds(got, 8, SIZE);
	fclose(file);
}

static void pages_given_to_a_pipe(void)
{
	struct iovec part = { lazy_pages(5), 8 * PAGE };
	char *got = lazy_pages(0);
	int ends[2];

	must(pipe(ends));
	assert_returns(vmsplice(ends[1], &part, 1, 0), 8 * PAGE);
	churn(MIB);
	assert_returns(read(ends[0], got, SIZE), 8 * PAGE);
	assert_holds(got, 5, 8 * PAGE);
}

/* The shim's own look at a vector faults, and must not do so while it holds a lock. */
static void arguments_in_lazy_memory(void)
{
	char *holder = map_pages(SIZE), *bytes = lazy_pages(1), *got = lazy_pages(0);
	struct iovec *parts = (struct iovec *)(holder + SIZE / 2);
	int file = must(memfd_create("vector", 0)), data = must(memfd_create("data", 0));

	parts[0] = (struct iovec){ bytes, SIZE };
	parts[1] = (struct iovec){ got, SIZE };
	assert_returns(write(file, holder, SIZE), SIZE);
	for (int i = 0; i < 2; i++) {
		must(madvise(holder, SIZE, MADV_DONTNEED));
		assert_returns(pread(file, holder, SIZE, 0), SIZE);
		assert_lazy(holder, SIZE);
		assert_returns((i ? preadv : pwritev)(data, parts + i, 1, 0), SIZE);
	}
	assert_holds(got, 1, SIZE);
}

static void futex_in_lazy_memory(void)
{
	char *word = lazy_pages(0) + SIZE / 2;
	uint32_t value = *(const uint32_t *)(source_bytes + SIZE / 2);

	assert_fails(BARE(futex, word, FUTEX_WAIT_PRIVATE, value, &(struct timespec){ 0 }),
		     ETIMEDOUT);
	assert_returns(BARE(futex, lazy_pages(0) + SIZE / 2, FUTEX_WAKE, 1), 0);
}

/* An absent page is documented to give EIO here. It must never give other bytes. */
static void proc_mem_is_right_or_fails(void)
{
	char *bytes = lazy_pages(0) + SIZE / 2, got[64];
	int memory = must(open("/proc/self/mem", O_RDONLY));

	if (pread(memory, got, sizeof(got), (off_t)bytes) < 0)
		assert_true(errno == EIO && elision_forced());
	else
		assert_reads(got, SIZE / 2, sizeof(got));
	assert_reads(bytes, SIZE / 2, sizeof(got));
	assert_returns(pread(memory, got, sizeof(got), (off_t)bytes), sizeof(got));
	assert_reads(got, SIZE / 2, sizeof(got));
}

static const struct suite_case cases[] = {
	CASE(later_changes_to_the_file_do_not_show),
	CASE(direct_io),
	CASE(misaligned_direct_io),
	CASE(appends_do_not_interleave),
	CASE(file_size_limit_cuts_a_write_short),
	CASE(devices),
	CASE(standard_io),
	CASE(pages_given_to_a_pipe),
	CASE(arguments_in_lazy_memory),
	CASE(futex_in_lazy_memory),
	CASE(proc_mem_is_right_or_fails),
};

GROUP(files, cases);
