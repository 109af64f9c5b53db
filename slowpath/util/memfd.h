/* Makes the files behind shared memory. */
#ifndef ACCEL_MEMFD_H
#define ACCEL_MEMFD_H

#include <sys/types.h>

/* Returns a memfd whose size can never change, so that no mapping of it can fault. Or -1. */
int make_sealed_memory(const char *name, size_t size);

/*
 * The same, with @user's id in its name. A memfd cannot be renamed, and no other user can make a
 * file that acceld's user owns. So the file proves to any later acceld that @user was admitted.
 */
int make_memory_for_user(const char *kind, uid_t user, size_t size);
/* The user for whom some acceld made @fd with this @kind and @size, or -1 for any other file. */
uid_t user_of_memory(int fd, const char *kind, size_t size);

#endif
