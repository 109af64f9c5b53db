#include "common/base/sysfs.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct path make_path(const char *format, ...)
{
	struct path path;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(path.text, sizeof(path.text), format, arguments);
	va_end(arguments);
	return path;
}

bool sysfs_text(const char *path, char *text, size_t size)
{
	FILE *file = fopen(path, "re");
	size_t length = file ? fread(text, 1, size - 1, file) : 0;

	text[length - (length && text[length - 1] == '\n')] = '\0';
	if (file)
		fclose(file);
	return length;
}

long sysfs_number(const char *path, long otherwise)
{
	char text[32], *end;
	long number;

	sysfs_text(path, text, sizeof(text));
	number = strtol(text, &end, 10);
	return end == text ? otherwise : number;
}

cpu_set_t sysfs_cpus(const char *path)
{
	struct cpu_list list;
	cpu_set_t cpus;

	sysfs_text(path, list.text, sizeof(list.text));
	cpus_parse(&cpus, list.text);
	return cpus;
}

void sysfs_choice(const char *path, char *choice, size_t size)
{
	char text[128];
	const char *word;

	sysfs_text(path, text, sizeof(text));
	word = strchr(text, '[');
	word = word ? word + 1 : "";
	snprintf(choice, size, "%.*s", (int)strcspn(word, "]"), word);
}
