#include "../suite.h"

#include <sys/mman.h>
#include <sys/param.h>

/* Two periods, so that one whole period can be read from any phase. */
static char pattern[2 * STREAM_PERIOD];

__attribute__((constructor)) static void make_pattern(void)
{
	uint32_t state = 1;

	for (size_t i = 0; i < STREAM_PERIOD; i++) {
		state = state * 1664525 + 1013904223;
		pattern[i] = pattern[STREAM_PERIOD + i] = (char)(state >> 24);
	}
}

const char *stream_at(size_t offset)
{
	return pattern + offset % STREAM_PERIOD;
}

char *stream_make(size_t length)
{
	char *bytes = malloc(length);

	if (!bytes)
		fail_at(HERE, "no memory for %zu bytes", length);
	for (size_t done = 0; done < length; done += STREAM_PERIOD)
		memcpy(bytes + done, pattern, MIN(length - done, STREAM_PERIOD));
	return bytes;
}

int stream_file(size_t length)
{
	int file = must(memfd_create("stream", MFD_CLOEXEC));
	char *bytes = stream_make(length);

	assert_returns(pwrite(file, bytes, length, 0), (long)length);
	free(bytes);
	return file;
}

void stream_check(const char *bytes, size_t offset, size_t length)
{
	size_t i = 0;

	for (size_t piece; i < length; i += piece) {
		piece = MIN(length - i, STREAM_PERIOD);
		if (memcmp(bytes + i, stream_at(offset + i), piece) != 0)
			break;
	}
	for (; i < length; i++)
		if (bytes[i] != *stream_at(offset + i))
			fail_at(HERE, "the stream is wrong at offset %zu", offset + i);
}

void stream_send(int fd, size_t offset, size_t length)
{
	for (size_t end = offset + length; offset < end; offset += STREAM_PERIOD) {
		size_t piece = MIN(end - offset, STREAM_PERIOD);

		assert_returns(send(fd, stream_at(offset), piece, MSG_NOSIGNAL), (long)piece);
	}
}

static size_t receive_piece(int fd, size_t offset, size_t most)
{
	char bytes[50000];
	size_t count = must(recv(fd, bytes, MIN(most, sizeof(bytes)), 0));

	stream_check(bytes, offset, count);
	return count;
}

void stream_expect(int fd, size_t offset, size_t length)
{
	for (size_t end = offset + length; offset < end;) {
		size_t count = receive_piece(fd, offset, end - offset);

		if (count == 0)
			fail_at(HERE, "the stream ended at %zu of %zu bytes", offset, end);
		offset += count;
	}
}

long stream_drain(int fd)
{
	size_t offset = 0;
	size_t count;

	while ((count = receive_piece(fd, offset, SIZE_MAX)) > 0)
		offset += count;
	return (long)offset;
}

size_t stream_fill(int fd, size_t offset)
{
	struct pollfd entry = { .fd = fd, .events = POLLOUT };
	/* On a network the buffers start small, so the wait must outlast a delayed ACK. */
	const int quiet_ms = placement.peer_namespace ? 2 * QUIET_MS : QUIET_MS;

	for (size_t limit = offset + BEYOND_BUFFERS; offset < limit;) {
		ssize_t count =
			send(fd, stream_at(offset), STREAM_PERIOD, MSG_DONTWAIT | MSG_NOSIGNAL);

		if (count > 0) {
			offset += count;
			continue;
		}
		check_fails(HERE, "send on a full socket", count, EAGAIN);
		if (must(poll(&entry, 1, quiet_ms)) == 0)
			return offset;
	}
	fail_at(HERE, "no back-pressure after %zu bytes", offset);
}
