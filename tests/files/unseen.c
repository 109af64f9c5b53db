/* Uses of a file whose reads and writes reach no hook. Appends through the hooks come between. */
#include "world.h"

#include "../sockets/harness/raw.h"

#include <aio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

static void use_stream(FILE *stream, int fd)
{
	for (int i = 0; i < 2; i++) {
		if (pick(2)) {
			show((long)fwrite(any_bytes(), 1, any_size(), stream));
		} else {
			rewind(stream);
			show(show_bytes(buffer, (long)fread(buffer, 1, sizeof(buffer), stream)));
		}
		show(fflush(stream));
		show(append_some(fd));
		show(fseek(stream, 0, SEEK_END));
		show(ftell(stream));
	}
}

CALL(stream_by_name, 3)
{
	const char *mode = (const char *[]){ "r", "r", "a", "a+", "r+", "w" }[variant(6)];
	FILE *stream;

	if (variant(3))
		stream = (pick(2) ? fopen : fopen64)(any_name(), mode);
	else
		stream = freopen(any_name(), mode, fopen("/dev/null", "r"));
	if (!stream)
		return -1;
	use_stream(stream, *slot);
	return fclose(stream);
}

CALL(stream_on_descriptor, 2)
{
	FILE *stream = fdopen(*slot, variant(2) ? "a" : "r+");

	if (!stream)
		return -1;
	use_stream(stream, *slot);
	*slot = -1;
	return fclose(stream);
}

CALL(print, 1)
{
	return dprintf(*slot, "step %d\n", world.step);
}

CALL(redirect_errors, 1)
{
	int saved = dup(STDERR_FILENO);

	if (show(dup2(*slot, STDERR_FILENO)) >= 0) {
		show(append_some(*slot));
		show(fprintf(stderr, "step %d\n", world.step));
		show(append_some(STDERR_FILENO));
		dup2(saved, STDERR_FILENO);
	}
	return close(saved);
}

/* The mapping shows appends that come after it, too. */
CALL(map, 2)
{
	int protection = PROT_READ | ONE_OF(0, PROT_WRITE);
	char *bytes = variant(2) ? mmap(NULL, MOST_BYTES, protection, MAP_SHARED, *slot, 0)
				 : (char *)syscall(SYS_mmap, NULL, MOST_BYTES, protection,
						   MAP_SHARED, *slot, 0);
	struct stat status;

	if (bytes == MAP_FAILED)
		return -1;
	if (pick(2))
		show(append_some(*slot));
	if (show(RAW(fstat, *slot, &status, 0)) == 0 && show(status.st_size) > 0) {
		long size = status.st_size < MOST_BYTES ? status.st_size : MOST_BYTES;

		show_bytes(bytes, size);
		if (protection & PROT_WRITE)
			bytes[size - 1]++;
	}
	return munmap(bytes, MOST_BYTES);
}

CALL(asynchronous, 1)
{
	bool reads = variant(2);
	struct aiocb request = { .aio_fildes = *slot,
				 .aio_buf = reads ? buffer : any_bytes(),
				 .aio_nbytes = reads ? sizeof(buffer) : any_size(),
				 .aio_offset = any_offset(),
				 .aio_sigevent.sigev_notify = SIGEV_NONE };

	if ((reads ? aio_read : aio_write)(&request))
		return -1;
	while (aio_error(&request) == EINPROGRESS)
		aio_suspend((const struct aiocb *[]){ &request }, 1, NULL);
	errno = aio_error(&request);
	return show_bytes((void *)request.aio_buf, aio_return(&request));
}

/* Whoever receives the descriptor may have no shim. */
CALL(pass_descriptor, 1)
{
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE(sizeof(int))];
	} control = { .header = { .cmsg_len = CMSG_LEN(sizeof(int)),
				  .cmsg_level = SOL_SOCKET,
				  .cmsg_type = SCM_RIGHTS } };
	struct msghdr message = { .msg_iov = &(struct iovec){ buffer, 1 },
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof(control) };
	int ends[2], fd;

	memcpy(CMSG_DATA(&control.header), slot, sizeof(*slot));
	if (socketpair(AF_UNIX, SOCK_DGRAM, 0, ends))
		return -1;
	if (show(sendmsg(ends[0], &message, 0)) > 0 && RAW(recvmsg, ends[1], &message, 0) > 0) {
		memcpy(&fd, CMSG_DATA(&control.header), sizeof(fd));
		show(append_some(*slot));
		show(RAW(write, fd, any_bytes(), any_size()));
		show(RAW(lseek, fd, 0, SEEK_CUR));
		RAW(close, fd, 0, 0);
	}
	close(ends[0]);
	return close(ends[1]);
}
