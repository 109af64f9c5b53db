/* mlockall() for the program's memory alone. */
#ifndef ACCEL_SHIM_MEMORY_LOCK_H
#define ACCEL_SHIM_MEMORY_LOCK_H

/* Returns 0 or a negative errno. */
int lock_programs_memory(int flags);

#endif
