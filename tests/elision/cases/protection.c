/* A call on memory that it may not use fails as on Linux, lazy or not. */
#include "../suite.h"

static char *bytes;

static int loaded_pipe(size_t offset)
{
	int ends[2];

	must(pipe(ends));
	must(fcntl(ends[0], F_SETPIPE_SZ, SIZE));
	assert_returns(write(ends[1], source_bytes + offset, SIZE), SIZE);
	return ends[0];
}

static void assert_unreadable(void)
{
	assert_fails(write(must(memfd_create("unreadable", 0)), bytes, SIZE), EFAULT);
}

static void copy_to_it(int unused)
{
	(void)unused;
	copy_into(bytes, 1, SIZE);
}

static void copy_from_it(int unused)
{
	(void)unused;
	memcpy(map_pages(SIZE), bytes, SIZE);
}

static void store_to_it(int unused)
{
	(void)unused;
	*(volatile char *)(bytes + SIZE / 2) = 1;
}

static void read_only(void)
{
	int fd = loaded_pipe(1);

	bytes = lazy_pages(0);
	must(mprotect(bytes, SIZE, PROT_READ));
	assert_fails(read(fd, bytes, SIZE), EFAULT);
	assert_int_equal(unread_bytes(fd), SIZE);
	assert_dies(copy_to_it, SIGSEGV);
	assert_dies(store_to_it, SIGSEGV);
	assert_holds(bytes, 0, SIZE);
	must(mprotect(bytes, SIZE, READ_WRITE));
	assert_returns(read(fd, bytes, SIZE), SIZE);
	assert_holds(bytes, 1, SIZE);
}

static void read_only_from_the_start(void)
{
	lazy_pages(0);
	bytes = mmap(NULL, SIZE, PROT_READ, PRIVATE, -1, 0);
	assert_fails(pread(source_file, bytes, SIZE, 0), EFAULT);
	assert_dies(copy_to_it, SIGSEGV);
	assert_filled(bytes, 0, SIZE);
}

static void inaccessible(void)
{
	for (int way = 0; way < 3; way++) {
		bytes = lazy_pages(way);
		must(way == 0	? mprotect(bytes, SIZE, PROT_NONE)
		     : way == 1 ? pkey_mprotect(bytes, SIZE, PROT_NONE, -1)
				: syscall(SYS_mprotect, bytes, SIZE, PROT_NONE));
		assert_unreadable();
		assert_dies(copy_from_it, SIGSEGV);
		churn(MIB);
		must(mprotect(bytes, SIZE, READ_WRITE));
		assert_holds(bytes, way, SIZE);
	}
}

static void unmapped(void)
{
	bytes = lazy_pages(0);
	must(BARE(munmap, bytes, SIZE));
	assert_unreadable();
	assert_fails(pread(source_file, bytes, SIZE, 0), EFAULT);
}

/* What the shim knew of the old mapping must not hold for the new one. */
static void replaced_by_a_read_only_mapping(void)
{
	bytes = lazy_pages(0);
	assert_returns(BARE(mmap, bytes, SIZE, PROT_READ, PRIVATE | MAP_FIXED, -1), (long)bytes);
	assert_fails(pread(source_file, bytes, SIZE, 0), EFAULT);
	assert_filled(bytes, 0, SIZE);
}

static void moved_while_read_only(void)
{
	char *old = lazy_pages(0);

	bytes = lazy_pages(1);
	must(mprotect(old, SIZE, PROT_READ));
	assert_returns(BARE(mremap, old, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, bytes),
		       (long)bytes);
	assert_fails(pread(source_file, bytes, SIZE, 2), EFAULT);
	assert_holds(bytes, 0, SIZE);
}

static void transfers_stop_at_a_guard_page(void)
{
	int file = must(memfd_create("part", 0));

	bytes = lazy_pages(0);
	must(mprotect(bytes + SIZE / 2, PAGE, PROT_NONE));
	assert_returns(write(file, bytes, SIZE), SIZE / 2);
	assert_returns(pread(source_file, bytes, SIZE, 1), SIZE / 2);
	assert_holds(bytes, 1, SIZE / 2);
	assert_holds(bytes + SIZE / 2 + PAGE, SIZE / 2 + PAGE, SIZE / 2 - PAGE);
}

/* Only the last few bytes lie beyond the mapping. */
static void read_that_ends_just_outside(void)
{
	bytes = lazy_pages(0);
	assert_returns(pread(source_file, bytes + 64, SIZE, 1), SIZE - 64);
	assert_holds(bytes + 64, 1, SIZE - 64);
}

/* Any other bad pointer to a vector is documented to raise SIGSEGV. */
static void bad_vectors(void)
{
	void *volatile nowhere = NULL;
	struct iovec parts[] = { { lazy_pages(0), SIZE }, { NULL, -1 } };
	int ends[2];

	must(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends));
	assert_fails(readv(source_file, nowhere, 2), EFAULT);
	assert_fails(writev(ends[0], nowhere, 2), EFAULT);
	assert_fails(sendmsg(ends[0], nowhere, 0), EFAULT);
	assert_fails(recvmsg(ends[0], nowhere, 0), EFAULT);
	assert_fails(readv(source_file, parts, 2), EINVAL);
	assert_fails(writev(ends[0], parts, 2), EINVAL);
	assert_holds(parts[0].iov_base, 0, SIZE);
}

static void open_page(int number, siginfo_t *info, void *context)
{
	(void)number, (void)context;
	must(mprotect((void *)((uintptr_t)info->si_addr / PAGE * PAGE), PAGE, READ_WRITE));
	step_reach(step_reached() + 1);
}

/* As garbage collectors do it. The first and the last page may be the shim's own to copy. */
static void write_barrier(void)
{
	struct sigaction action = { .sa_sigaction = open_page, .sa_flags = SA_SIGINFO };
	char *from = lazy_pages(1);

	bytes = lazy_pages(0);
	must(sigaction(SIGSEGV, &action, NULL));
	must(mprotect(bytes, SIZE, PROT_READ));
	memcpy(bytes + 9, from, SIZE - 18);
	assert_int_equal(step_reached(), SIZE / PAGE);
	assert_writes(bytes + 9, 1, SIZE - 18);
	must(mprotect(bytes, PAGE, PROT_READ));
	must(mprotect(bytes + SIZE - PAGE, PAGE, PROT_READ));
	memcpy(bytes + 5, from, SIZE - 10);
	assert_int_equal(step_reached(), SIZE / PAGE + 2);
	assert_holds(bytes + 5, 1, SIZE - 10);
}

static void overflow(int unused)
{
	(void)unused;
	close(STDERR_FILENO);
	switch (step_reached()) {
	case 0:
		__memcpy_chk(map_pages(SIZE), bytes, SIZE, SIZE - 1);
		break;
	case 1:
		__memmove_chk(map_pages(SIZE), bytes, SIZE, SIZE - 1);
		break;
	case 2:
		__mempcpy_chk(map_pages(SIZE), bytes, SIZE, SIZE - 1);
		break;
	default:
		__pread_chk(source_file, bytes, SIZE, 0, SIZE - 1);
	}
}

static void fortified_calls_still_abort(void)
{
	bytes = lazy_pages(0);
	for (int call = 0; call < 4; call++) {
		step_reach(call);
		assert_dies(overflow, SIGABRT);
	}
}

static void assert_refused(int fd, struct iovec *vector)
{
	struct msghdr message = { .msg_iov = vector, .msg_iovlen = 2 };

	assert_fails(readv(fd, vector, 2), EFAULT);
	assert_fails(preadv(source_file, vector, 2, 0), EFAULT);
	assert_fails(preadv2(source_file, vector, 2, 0, 0), EFAULT);
	assert_fails(recvmsg(fd, &message, 0), EFAULT);
	assert_fails(recvmsg(fd, (struct msghdr *)vector, 0), EFAULT);
	assert_fails(writev(fd, vector, 2), EFAULT);
	assert_fails(pwritev(source_file, vector, 2, 0), EFAULT);
	assert_fails(pwritev2(source_file, vector, 2, 0, 0), EFAULT);
	assert_fails(sendmsg(fd, &message, 0), EFAULT);
	assert_fails(sendmsg(fd, (struct msghdr *)vector, 0), EFAULT);
}

static void wild_vectors_and_headers(void)
{
	struct iovec *vector = (struct iovec *)map_pages(PAGE);
	struct msghdr *header = (struct msghdr *)map_pages(PAGE);
	int ends[2];

	bytes = lazy_pages(0);
	must(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	*vector = (struct iovec){ bytes, SIZE / 4 };
	assert_returns(writev(ends[1], vector, 2), SIZE / 4);
	assert_refused(ends[0], vector + PAGE / sizeof(*vector) - 1);
	assert_refused(ends[0], (struct iovec *)8);
	assert_refused(ends[0], (struct iovec *)-8);

	*header = (struct msghdr){ .msg_iov = vector, .msg_iovlen = 1 };
	must(mprotect(header, PAGE, PROT_READ));
	assert_fails(recvmsg(ends[0], header, 0), EFAULT);
	assert_returns(writev(ends[1], vector, 2), SIZE / 4);
	must(munmap(vector, PAGE));
	assert_refused(ends[0], vector);
}

static const struct suite_case cases[] = {
	CASE(read_only),
	CASE(read_only_from_the_start),
	CASE(inaccessible),
	CASE(unmapped),
	CASE(replaced_by_a_read_only_mapping),
	CASE(moved_while_read_only),
	CASE(transfers_stop_at_a_guard_page),
	CASE(read_that_ends_just_outside),
	CASE(bad_vectors),
	CASE(write_barrier),
	CASE(fortified_calls_still_abort),
	CASE(wild_vectors_and_headers),
};

GROUP(protection, cases);
