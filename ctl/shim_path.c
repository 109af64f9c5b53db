#include "ctl/shim_path.h"

#include <string.h>
#include <unistd.h>

/* A staged or moved installation keeps its layout: this finds LIBDIR as seen from BINDIR. */
static struct path relative_to(const char *folder)
{
	const char *bindir = ACCEL_BINDIR, *libdir = ACCEL_LIBDIR;
	size_t shared = 0, length = strlen(folder), tail;

	for (size_t i = 0; bindir[i] && bindir[i] == libdir[i]; i++) {
		if (bindir[i] == '/')
			shared = i;
	}
	tail = strlen(bindir + shared);
	if (length < tail || strcmp(folder + length - tail, bindir + shared) != 0)
		return (struct path){ "" };
	return make_path("%.*s%s/" SHIM_NAME, (int)(length - tail), folder, libdir + shared);
}

struct path shim_find(void)
{
	char folder[PATH_MAX] = "", *slash;
	struct path shim;

	if (readlink("/proc/self/exe", folder, sizeof(folder) - 1) > 0 &&
	    (slash = strrchr(folder, '/'))) {
		*slash = '\0';
		shim = make_path("%s/" SHIM_NAME, folder);
		if (access(shim.text, R_OK))
			shim = relative_to(folder);
		if (!access(shim.text, R_OK))
			return shim;
	}
	return make_path("%s", access(INSTALLED_SHIM, R_OK) ? "" : INSTALLED_SHIM);
}

bool shim_is_named(const char *entry, size_t length)
{
	const char *slash = memrchr(entry, '/', length), *name = slash ? slash + 1 : entry;

	length -= (size_t)(name - entry);
	return length == strlen(SHIM_NAME) && !memcmp(name, SHIM_NAME, length);
}
