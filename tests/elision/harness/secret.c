#include "../suite.h"

/* Each byte is one more than the secret's. */
static const volatile char disguised[SECRET_BYTES + 1] = "b.mpoh.qbttxpse\"";

void secret_write(int fd, size_t length)
{
	volatile char page[PAGE];

	for (size_t i = 0; i < PAGE; i++)
		page[i] = (char)(disguised[i % SECRET_BYTES] - 1);
	for (size_t done = 0; done < length; done += PAGE)
		assert_returns(write(fd, (char *)page, PAGE), PAGE);
	for (size_t i = 0; i < PAGE; i++)
		page[i] = 0;
}

int secret_file(size_t length)
{
	int fd = must(memfd_create("secret", MFD_CLOEXEC));

	secret_write(fd, length);
	must(lseek(fd, 0, SEEK_SET));
	return fd;
}

size_t secrets_in(const char *bytes, size_t length)
{
	const char *end = bytes + length - SECRET_BYTES + 1;
	size_t count = 0;

	for (; (bytes = memchr(bytes, disguised[0] - 1, (size_t)(end - bytes))); bytes++) {
		size_t same = 1;

		while (same < SECRET_BYTES && bytes[same] + 1 == disguised[same])
			same++;
		count += same == SECRET_BYTES;
	}
	return count;
}

/* Searches only resident pages, since the shim could take a touch of an absent one for a wipe. */
static size_t secrets_in_mapping(const char *start, const char *end)
{
	unsigned char resident[4096];
	size_t count = 0;

	for (size_t pages; start < end; start += pages * PAGE) {
		pages = MIN((size_t)(end - start) / PAGE, sizeof(resident));
		if (mincore((void *)start, pages * PAGE, resident))
			continue;
		for (size_t i = 0; i < pages; i++) {
			char page[PAGE];
			struct iovec to = { page, PAGE },
				     from = { (void *)(start + i * PAGE), PAGE };

			/* The shim may unmap its memory at any moment. */
			if (resident[i] & 1 &&
			    process_vm_readv(getpid(), &to, 1, &from, 1, 0) > 0) {
				count += secrets_in(page, PAGE);
				memset(page, 0, PAGE);
			}
		}
	}
	return count;
}

static size_t secrets_in_memory(bool shared_too)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[PATH_MAX], mode[5];
	void *start, *end;
	size_t count = 0;

	assert_non_null(maps);
	while (fgets(line, sizeof(line), maps)) {
		assert_int_equal(sscanf(line, "%p-%p %4s", &start, &end, mode), 3);
		if (mode[1] == 'w' && (shared_too || mode[3] == 'p'))
			count += secrets_in_mapping(start, end);
	}
	(void)fclose(maps);
	return count;
}

size_t secrets_in_private_memory(void)
{
	return secrets_in_memory(false);
}

size_t secrets_in_all_memory(void)
{
	return secrets_in_memory(true);
}
