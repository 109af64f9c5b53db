#include "tests/bench/payloads.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "tests/bench/tool.h"

#define WINDOWS 251

static struct payload_settings settings;
static uint8_t *block;
static size_t block_size;
static int block_file;

/*
 * A copy of the block, as the server returned it. Replies are still checked against the original.
 */
static uint8_t *recycled;
static bool use_recycled;

void payloads_init(const struct payload_settings *wanted)
{
	settings = *wanted;
	block_size = (2 + WINDOWS * CACHE_LINE / settings.size) * settings.size;
	block_file = must(memfd_create("payloads", 0), "memfd_create");
	must(ftruncate(block_file, (off_t)block_size), "ftruncate");
	block = new_shared_buffer(block_size, block_file);
	for (size_t i = 0; i < block_size; i++)
		block[i] = (uint8_t)(lrand48() >> 16);
	if (settings.recycle)
		recycled = new_buffer(block_size);
}

struct iovec payload_random(void)
{
	return (struct iovec){ block + lrand48() % WINDOWS * CACHE_LINE, settings.size };
}

struct iovec payload_to_recycle(size_t index)
{
	if (!recycled || index >= block_size / settings.size)
		return (struct iovec){ NULL, 0 };
	return (struct iovec){ block + index * settings.size, settings.size };
}

/* Negative if the part is not in the block. */
static off_t offset_of(const struct iovec *part)
{
	uintptr_t offset = (uintptr_t)part->iov_base - (uintptr_t)block;

	return offset < block_size ? (off_t)offset : -1;
}

void *payload_recycled_at(const struct iovec *part)
{
	return offset_of(part) < 0 ? NULL : recycled + offset_of(part);
}

void payloads_use_recycled(void)
{
	use_recycled = recycled;
}

static ssize_t send_with_file(int fd, const struct iovec *parts, size_t count)
{
	ssize_t total = 0;

	for (const struct iovec *part = parts; part < parts + count; part++) {
		off_t offset = offset_of(part);
		int more = part + 1 < parts + count ? MSG_MORE : 0;
		ssize_t sent = offset < 0 ? send(fd, part->iov_base, part->iov_len, more)
					  : sendfile(fd, block_file, &offset, part->iov_len);

		if (sent < 0)
			return total ?: sent;
		total += sent;
		if ((size_t)sent < part->iov_len)
			break;
	}
	return total;
}

ssize_t payloads_send(int fd, const struct iovec *parts, size_t count)
{
	struct iovec sources[MESSAGE_PARTS];

	if (settings.sendfile)
		return send_with_file(fd, parts, count);
	for (size_t i = 0; i < count; i++) {
		sources[i] = parts[i];
		if (use_recycled)
			sources[i].iov_base = payload_recycled_at(&parts[i]) ?: parts[i].iov_base;
	}
	if (count == 1)
		return send(fd, sources->iov_base, sources->iov_len, 0);
	return sendmsg(fd, &(struct msghdr){ .msg_iov = sources, .msg_iovlen = count }, 0);
}
