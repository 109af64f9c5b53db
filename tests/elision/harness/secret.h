/* A secret of which the test itself keeps no copy, so that any that is found is the shim's. */
#pragma once

#include <stddef.h>

/* Writes @length bytes of the repeated secret, a multiple of the page size, in small writes. */
void secret_write(int fd, size_t length);
/* A new file that holds @length bytes of the repeated secret. */
int secret_file(size_t length);
/* How many times the secret occurs in these bytes. */
size_t secrets_in(const char *bytes, size_t length);
/* The same for the resident memory of the process: what is private, or also what is shared. */
size_t secrets_in_private_memory(void);
size_t secrets_in_all_memory(void);

#define SECRET_BYTES ((size_t)16)
