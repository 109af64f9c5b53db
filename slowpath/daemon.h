/* The few things that all of acceld's outer parts share. */
#ifndef ACCEL_DAEMON_H
#define ACCEL_DAEMON_H

#include "slowpath/net/device.h"
#include "slowpath/options.h"
#include "slowpath/util/host.h"

extern struct acceld {
	struct options options;
	const struct device *device;
	struct daemon_shm *shm;
	int shm_fd;
	int fault_device; /* open if options.userfaultfd_users lists anyone */
	struct stack stack;
	uint32_t descriptor_limit;
	bool stopping, failed;
} acceld;

extern const struct stack_io acceld_io;

#endif
