#include "shim/runtime/report.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "shim/runtime/libc.h"

#define LINE_BYTES 1024

struct shim_counters counters;

/*
 * Opens the file anew for each line, so that the program never finds a descriptor that it does not
 * know.
 */
static void append(const char *path, const char *line, size_t length)
{
	long fd = sys(SYS_openat, AT_FDCWD, path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);

	if (fd < 0)
		return;
	sys(SYS_write, fd, line, length);
	sys(SYS_close, fd);
}

void log_line(const char *format, ...)
{
	char line[LINE_BYTES];
	int saved = errno;
	size_t length = (size_t)snprintf(line, sizeof(line), "accel: %s[%ld]: ", settings.program,
					 sys(SYS_getpid));
	va_list arguments;

	va_start(arguments, format);
	length += (size_t)vsnprintf(line + length, sizeof(line) - length, format, arguments);
	va_end(arguments);
	length = min_of(length, sizeof(line) - 1);
	/*
	 * A name or path must not be able to start a new line or send escape codes to a terminal.
	 */
	for (size_t i = 0; i < length; i++) {
		if ((unsigned char)line[i] < ' ' || line[i] == 0x7f)
			line[i] = '?';
	}
	line[length++] = '\n';
	if (settings.log_file[0])
		append(settings.log_file, line, length);
	else
		sys(SYS_write, STDERR_FILENO, line, length);
	errno = saved;
}

const char *reason_text(enum reason reason)
{
#define MEANING(X, name, meaning) meaning,
	static const char *const texts[] = { REASONS(MEANING, ) };
#undef MEANING

	return texts[reason];
}

/*
 * Escapes @text for a JSON string. It may not be UTF-8, so each byte outside ASCII is written as
 * the Latin-1 character with that code.
 */
static char *put_json_text(char *to, const char *text)
{
	for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
		if (*at < ' ' || *at > '~' || *at == '"' || *at == '\\')
			to += sprintf(to, "\\u%04x", *at);
		else
			*to++ = (char)*at;
	}
	return to;
}

void report_counters(void)
{
	/* Static, because exit() may be called on a small stack. It is called only once. */
	static char line[2 * LINE_BYTES + 6 * sizeof(settings.program)] SPARSE;
	char *end = line;

	if (!settings.stats_file[0])
		return;
	end += sprintf(end, "{\"pid\": %ld, \"program\": \"", sys(SYS_getpid));
	end = put_json_text(end, settings.program);
	*end++ = '"';
#define X(name)                                      \
	end += sprintf(end, ", \"" #name "\": %llu", \
		       (unsigned long long)load_relaxed(&counters.name));
	SHIM_COUNTERS(X)
#undef X
	end += sprintf(end, "}\n");
	append(settings.stats_file, line, (size_t)(end - line));
}
