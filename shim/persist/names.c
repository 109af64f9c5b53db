/* Decides which files are logged, by the patterns of ACCEL_PMEM_FILES. */
#include <fcntl.h>
#include <fnmatch.h>
#include <locale.h>
#include <string.h>

#include "shim/persist/state.h"
#include "shim/runtime/memory.h"
#include "wlog/files.h"

/*
 * A relative pattern matches the part of the path after any of its slashes. One with no slash
 * matches only the file's name.
 */
static bool matches(const char *pattern, const char *path)
{
	if (pattern[0] == '/')
		return !fnmatch(pattern, path, 0);
	for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
		if ((strchr(pattern, '/') || !strchr(slash + 1, '/')) &&
		    !fnmatch(pattern, slash + 1, 0))
			return true;
	}
	return false;
}

static bool matches_any(const char *path)
{
	/*
	 * Use the C locale, since in others fnmatch() may allocate. glibc has this one built in, so
	 * newlocale() does not allocate either.
	 */
	locale_t before = uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0));
	bool found = false;

	for (const char *pattern = settings.pmem_files; *pattern && !found;
	     pattern += strlen(pattern) + 1)
		found = matches(pattern, path);
	uselocale(before);
	return found;
}

/*
 * Whether @path lies in the log's own directory. A pattern such as "*" must not match the log's
 * files.
 */
static bool is_in_directory(char *path)
{
	struct stat parent = { 0 }, directory = { 0 };
	char *name = strrchr(path, '/');

	if (!name)
		return false;
	name[1] = '\0';
	return !sys(SYS_newfstatat, AT_FDCWD, path, &parent, 0) &&
	       !sys(SYS_newfstatat, AT_FDCWD, settings.pmem_directory, &directory, 0) &&
	       parent.st_dev == directory.st_dev && parent.st_ino == directory.st_ino;
}

static bool is_ours(char *path)
{
	static const char *const names[] = { "/" WLOG_LOCK, "/" WLOG_LOG, "/" WLOG_NEW_LOG,
					     "/" WLOG_POOL };
	const char *name = strrchr(path, '/');

	for (size_t i = 0; name && i < ARRAY_SIZE(names); i++) {
		if (!strcmp(name, names[i]))
			return is_in_directory(path);
	}
	return false;
}

bool name_is_logged(int fd, const char *path)
{
	char *real = scratch_take(PATH_MAX);
	int saved = errno;
	bool logged = real && file_path(fd, real, PATH_MAX) > 0 &&
		      (matches_any(real) || (path && path[0] == '/' && matches_any(path))) &&
		      !is_ours(real);

	if (real)
		scratch_return(real);
	errno = saved;
	return logged;
}
