/* Keeps a stack's copy of the sysctls (slowpath/tcp/sysctls.h) current. */
#ifndef ACCEL_SYSCTL_READER_H
#define ACCEL_SYSCTL_READER_H

#include "slowpath/tcp/stack.h"

enum {
#define X(field, ...) SYSCTL_FILE_##field,
	SYSCTLS(X)
#undef X
	SYSCTL_FILES
};

struct netdev;

struct sysctl_reader {
	struct stack *stack;
	/* Kept open, so that a reading needs neither a path lookup nor a free descriptor. */
	int descriptors[SYSCTL_FILES];
	int hop_limits[MAX_INTERFACES];
	int inotify;
	uint64_t read_at;
};

/* Sets up netdev->sysctls. */
void sysctl_reader_init(struct netdev *netdev);
/* Reads them again if one has been written, or if the copy is @max_age old. */
void sysctl_reader_refresh(struct sysctl_reader *reader, uint64_t max_age);

#endif
