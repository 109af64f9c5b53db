/* The two sides of jemalloc.symbols. */
#ifndef ACCEL_SHIM_POOL_SUPPORT_H
#define ACCEL_SHIM_POOL_SUPPORT_H

#include <jemalloc/jemalloc.h>
#include <pthread.h>

#include "shim/runtime/mutex.h"

extern typeof(mallocx) pool_mallocx;
extern typeof(xallocx) pool_xallocx;
extern typeof(sallocx) pool_sallocx;
extern typeof(dallocx) pool_dallocx;
extern typeof(mallctl) pool_mallctl;
extern typeof(malloc_message) pool_message;

/* Held over every call, so that a fork finds none of jemalloc's own locks taken. */
extern struct mutex pool_mutex;

void *pool_mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset);
char *pool_getenv(const char *name);
ssize_t pool_readlink(const char *path, char *target, size_t size);
int pool_atfork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));
int pool_key_create(pthread_key_t *key, void (*destructor)(void *));

#endif
