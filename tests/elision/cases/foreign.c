/* The program pins its pages, or handles their faults itself. */
#include "../suite.h"

#include <linux/io_uring.h>
#include <linux/userfaultfd.h>

/* A ring of one entry, with one registered buffer of SIZE bytes. */
struct ring {
	int fd;
	struct io_uring_params layout;
	char *queues, *buffer;
	struct io_uring_sqe *entry;
};

static struct ring ring_create(char *buffer, bool bare)
{
	struct ring ring = { .buffer = buffer };

	ring.fd = bare ? BARE(io_uring_setup, 1, &ring.layout)
		       : syscall(SYS_io_uring_setup, 1, &ring.layout);
	if (ring.fd < 0)
		cannot_run("this machine does not allow io_uring");
	ring.queues = map_with(PAGE, MAP_SHARED, ring.fd);
	ring.entry = mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, ring.fd, IORING_OFF_SQES);
	return ring;
}

static long ring_pin(const struct ring *ring, bool bare)
{
	struct iovec pinned = { ring->buffer, SIZE };

	return bare ? BARE(io_uring_register, ring->fd, IORING_REGISTER_BUFFERS, &pinned, 1)
		    : syscall(SYS_io_uring_register, ring->fd, IORING_REGISTER_BUFFERS, &pinned, 1);
}

static void ring_move(struct ring *ring, int opcode, int file, size_t offset)
{
	atomic_uint *submitted = (atomic_uint *)(ring->queues + ring->layout.sq_off.tail);
	atomic_uint *reaped = (atomic_uint *)(ring->queues + ring->layout.cq_off.head);
	struct io_uring_cqe *results = (void *)(ring->queues + ring->layout.cq_off.cqes);

	*ring->entry = (struct io_uring_sqe){ .opcode = opcode,
					      .fd = file,
					      .off = offset,
					      .addr = (uintptr_t)ring->buffer,
					      .len = SIZE };
	(*submitted)++;
	assert_returns(BARE(io_uring_enter, ring->fd, 1, 1, IORING_ENTER_GETEVENTS), 1);
	assert_int_equal(results[*reaped % ring->layout.cq_entries].res, SIZE);
	(*reaped)++;
}

static void assert_ring_writes(struct ring *ring, size_t offset)
{
	int file = must(memfd_create("ring", 0));

	ring_move(ring, IORING_OP_WRITE_FIXED, file, 0);
	assert_reads(map_with(SIZE, MAP_SHARED, file), offset, SIZE);
}

/*
 * If the shim dropped a pinned page, the program and the ring would see different memory for good.
 */
static void assert_one_view(struct ring *ring)
{
	read_into(ring->buffer, 1, SIZE);
	assert_ring_writes(ring, 1);
	copy_into(ring->buffer, 2, SIZE);
	assert_ring_writes(ring, 2);
	ring_move(ring, IORING_OP_READ_FIXED, source_file, 3);
	assert_holds(ring->buffer, 3, SIZE);
}

static void pin_first(bool bare)
{
	struct ring ring = ring_create(map_pages(SIZE), bare);

	must(ring_pin(&ring, bare));
	assert_one_view(&ring);
}

static long expect_no_fault(int fd)
{
	struct uffd_msg message;

	must(BARE(read, fd, &message, sizeof(message)));
	fail_at(HERE,
		"this kernel reports the faults of a pin, so the shim should have served them");
	return 0;
}

/* Linux 6.1 fails the pin without telling any userfaultfd. This shows it on one of our own. */
static void assert_kernel_cannot_pin_absent_pages(void)
{
	struct ring ring = ring_create(map_pages(SIZE), true);
	struct uffdio_register range = { { (uintptr_t)ring.buffer, SIZE },
					 UFFDIO_REGISTER_MODE_MISSING };
	int fd = must(BARE(userfaultfd, O_CLOEXEC));

	must(BARE(ioctl, fd, UFFDIO_API, &(struct uffdio_api){ .api = UFFD_API }));
	must(BARE(ioctl, fd, UFFDIO_REGISTER, &range));
	task_start(expect_no_fault, fd);
	assert_fails(ring_pin(&ring, true), EFAULT);
}

static void pin_lazy_pages(bool bare)
{
	struct ring ring = ring_create(lazy_pages(7), bare);

	if (ring_pin(&ring, bare) < 0) {
		/* A documented difference: pinning lazy pages fails until they are touched. */
		assert_int_equal(errno, EFAULT);
		assert_true(bare);
		assert_kernel_cannot_pin_absent_pages();
		assert_holds(ring.buffer, 7, SIZE);
		must(ring_pin(&ring, bare));
	}
	assert_ring_writes(&ring, 7);
	assert_one_view(&ring);
}

static void pinned(void)
{
	pin_first(false);
}

static void pinned_unseen(void)
{
	pin_first(true);
}

static void pinned_while_lazy(void)
{
	pin_lazy_pages(false);
}

static void pinned_unseen_while_lazy(void)
{
	pin_lazy_pages(true);
}

/* A mapping can belong to only one userfaultfd. */
static void serve_faults_itself(bool unseen)
{
	char *bytes = map_pages(2 * SIZE), *served = bytes + SIZE;

	load(bytes, 1, SIZE);
	int fd = unseen ? BARE(userfaultfd, O_CLOEXEC) : syscall(SYS_userfaultfd, O_CLOEXEC);
	struct uffdio_register range = { { (uintptr_t)served, SIZE },
					 UFFDIO_REGISTER_MODE_MISSING };
	struct uffdio_copy copy = { (uintptr_t)served, (uintptr_t)source_bytes, SIZE };

	if (fd < 0)
		cannot_run("this machine does not allow userfaultfd");
	must(ioctl(fd, UFFDIO_API, &(struct uffdio_api){ .api = UFFD_API }));
	must(ioctl(fd, UFFDIO_REGISTER, &range));
	must(ioctl(fd, UFFDIO_COPY, &copy));
	assert_holds(served, 0, SIZE);
	copy_into(served, 2, SIZE);
	assert_holds(served, 2, SIZE);
	assert_holds(bytes, 1, SIZE);
}

static void own_userfaultfd(void)
{
	serve_faults_itself(false);
}

static void own_userfaultfd_unseen(void)
{
	serve_faults_itself(true);
}

static const struct suite_case cases[] = {
	CASE(pinned),
	CASE(pinned_unseen),
	CASE(pinned_while_lazy),
	CASE(pinned_unseen_while_lazy),
	CASE(own_userfaultfd),
	CASE(own_userfaultfd_unseen),
};

GROUP(foreign, cases);
