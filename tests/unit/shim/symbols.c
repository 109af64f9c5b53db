/* The dynamic linker is the oracle. Under ASan, its library defines many of these names too. */
#include "shim/runtime/symbols.h"

#include <dlfcn.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/unit/rig/test.h"

static void assert_found_like_dlsym(const char *name)
{
	struct definition next = symbol_next(name);
	struct dl_find_object found;

	assert_non_null(next.address);
	assert_ptr_equal(next.address, dlsym(RTLD_NEXT, name));
	assert_ptr_equal(symbol_first(name).address, dlsym(RTLD_DEFAULT, name));
	assert_int_equal(_dl_find_object(next.address, &found), 0);
	assert_ptr_equal(next.object, found.dlfo_link_map);
}

TEST(plain_and_weak_functions)
{
	const char *names[] = { "malloc", "free", "read", "epoll_pwait2", "_Fork", "syscall" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		assert_found_like_dlsym(names[i]);
}

TEST(functions_that_are_chosen_for_the_cpu)
{
	assert_found_like_dlsym("memmove");
	assert_found_like_dlsym("mempcpy");
}

TEST(functions_with_several_versions)
{
	const char *names[] = { "posix_spawn", "posix_spawnp", "lio_listio", "aio_read", "memcpy" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		assert_found_like_dlsym(names[i]);
}

TEST(a_library_with_only_the_old_hash_table)
{
	assert_int_equal(gethostid(), getpid());
	assert_found_like_dlsym("gethostid");
	assert_non_null(strstr(symbol_next("gethostid").object->l_name, "libold.so"));
	/* libold.so uses getpid(), but does not define it. */
	assert_found_like_dlsym("getpid");
}

static volatile unsigned comparisons;

int strcmp(const char *a, const char *b)
{
	comparisons++;
	for (; *a && *a == *b; a++)
		b++;
	return (uint8_t)*a - (uint8_t)*b;
}

/* A strcmp() that allocates or copies would need the very look-up that has called it. */
TEST(the_programs_own_strcmp_is_not_called)
{
	unsigned before = comparisons;

	assert_non_null(symbol_next("malloc").address);
	assert_int_equal(comparisons, before);
}

int sockatmark(int fd)
{
	return fd;
}

TEST(our_own_definition_is_first_but_not_next)
{
	assert_found_like_dlsym("sockatmark");
	assert_ptr_equal(symbol_first("sockatmark").object, symbols_own_object());
	assert_ptr_not_equal(symbol_next("sockatmark").object, symbols_own_object());
}
