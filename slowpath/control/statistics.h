/* Turns the daemons' counters into the records that clients read (common/abi/stat_record.h). */
#ifndef ACCEL_CONTROL_STATISTICS_H
#define ACCEL_CONTROL_STATISTICS_H

#include <sys/uio.h>

#include "common/abi/stat_record.h"
#include "common/daemons/shm.h"

/* The record that reports @value for the counter or gauge @id. */
struct stat_record statistics_record(enum stat_id id, uint64_t value);

/* The body of the reply to CONTROL_STATS. It is good until the next call. */
struct iovec statistics_of_daemons(const struct daemon_shm *shm);

#endif
