/* Short names for sizes and for the arguments of mmap(). */
#pragma once

#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#define PAGE ((size_t)getpagesize())
#define KIB ((size_t)1 << 10)
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS)
