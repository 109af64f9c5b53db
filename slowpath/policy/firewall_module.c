/*
 * Finds out whether nftables is built into the kernel, without asking it. Any request or
 * subscription would make the kernel load the module.
 */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/base/sysfs.h"
#include "slowpath/policy/firewall_readers.h"

/* Returns 1 or 0, or -1 if the file cannot be read. */
static int has_line_with(const char *path, const char *text)
{
	FILE *file = fopen(path, "re");
	char line[256];
	int found = 0;

	if (!file)
		return -1;
	while (!found && fgets(line, sizeof(line), file))
		found = strstr(line, text) != NULL;
	if (ferror(file))
		found = -1;
	fclose(file);
	return found;
}

/*
 * Built-in code does not show under /sys/module. In doubt say yes, though that may load the module.
 */
bool nftables_may_be_built_in(const char *root, const char *release)
{
	int built_in;

	if (access(PATH("%s/proc/modules", root), F_OK) ||
	    access(PATH("%s/sys/module", root), F_OK))
		return true;
	built_in = has_line_with(PATH("%s/lib/modules/%s/modules.builtin", root, release),
				 "/nf_tables.ko");
	if (built_in < 0)
		built_in = has_line_with(PATH("%s/boot/config-%s", root, release),
					 "CONFIG_NF_TABLES=y");
	return built_in != 0;
}
