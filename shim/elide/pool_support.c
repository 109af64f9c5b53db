/* The surroundings that the private jemalloc runs in. */
#include "shim/elide/pool_support.h"

#include <sys/mman.h>

#include "shim/elide/pool.h"
#include "shim/runtime/call.h"
#include "shim/runtime/memory.h"
#include "shim/runtime/report.h"

/* With a higher key, glibc would call the program's calloc(). */
#define KEYS_WITHOUT_ALLOCATION 32

struct mutex pool_mutex;

/*
 * Any free range may be split, since reads ask for much and then shrink to what came. When mmap()
 * fails it must not turn to sbrk(): that heap is the program's, and may be registered.
 */
__attribute__((used)) const char *pool_options =
	"narenas:1,tcache:false,oversize_threshold:0,dss:disabled,"
	"lg_extent_max_active_fit:63,dirty_decay_ms:10000,muzzy_decay_ms:0";

static pthread_key_t thread_key;
static void (*forget_thread)(void *state);
static void (*reset_in_child)(void);

void *pool_mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
	if (address)
		return mmap(address, size, protection, flags, fd, offset);
	return map_apart(size) ?: MAP_FAILED;
}

/* MALLOC_CONF and /etc/malloc.conf are meant for the program's allocator. */
char *pool_getenv(const char *name UNUSED)
{
	return NULL;
}

ssize_t pool_readlink(const char *path UNUSED, char *target UNUSED, size_t size UNUSED)
{
	return -1;
}

int pool_atfork(void (*before)(void) UNUSED, void (*in_parent)(void) UNUSED, void (*in_child)(void))
{
	reset_in_child = in_child;
	return 0;
}

int pool_key_create(pthread_key_t *key, void (*destructor)(void *))
{
	*key = thread_key;
	forget_thread = destructor;
	return 0;
}

static void thread_ends(void *state)
{
	call_enter();
	mutex_lock(&pool_mutex);
	forget_thread(state);
	mutex_unlock(&pool_mutex);
	call_leave();
}

static void log_message(void *context UNUSED, const char *text)
{
	log_at(LOG_DEBUG, "%s", text);
}

__attribute__((used)) typeof(pool_message) pool_message = log_message;

bool pool_prepare(void)
{
	return !pthread_key_create(&thread_key, thread_ends) &&
	       thread_key < KEYS_WITHOUT_ALLOCATION;
}

void pool_before_fork(void)
{
	mutex_lock(&pool_mutex);
}

void pool_after_fork(bool in_child)
{
	if (in_child && reset_in_child)
		reset_in_child();
	mutex_unlock(&pool_mutex);
}
