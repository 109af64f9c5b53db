#include "slowpath/util/memfd.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/sysfs.h"

#define SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)

int make_sealed_memory(const char *name, size_t size)
{
	int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd >= 0 && (ftruncate(fd, (off_t)size) || fcntl(fd, F_ADD_SEALS, SEALS))) {
		close(fd);
		return -1;
	}
	return fd;
}

int make_memory_for_user(const char *kind, uid_t user, size_t size)
{
	return make_sealed_memory(PATH("%s %u", kind, user), size);
}

uid_t user_of_memory(int fd, const char *kind, size_t size)
{
	const struct path lead = make_path("/memfd:%s ", kind);
	int seals = fcntl(fd, F_GET_SEALS);
	struct stat status;
	char name[64] = "";

	/* Check the seals first: fstat() might block on a file that is not in memory. */
	if (seals < 0 || (seals & SEALS) != SEALS || fstat(fd, &status) ||
	    status.st_uid != geteuid() || status.st_size != (off_t)size ||
	    readlink(PATH("/proc/self/fd/%d", fd), name, sizeof(name) - 1) < 0 ||
	    strncmp(name, lead.text, strlen(lead.text)) != 0)
		return (uid_t)-1;
	return (uid_t)strtoul(name + strlen(lead.text), NULL, 10);
}
