#include "slowpath/config.h"

#include <errno.h>
#include <fcntl.h>
#include <ini.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/log.h"

#define LONGEST_LINE MIB

struct reader {
	FILE *file;
	config_fn *set;
	void *context;
	int line;
	bool line_has_ended, after_return;
	/* The first line that libinih would cut short of what an editor shows, and the reason. */
	int hiding_line;
	const char *hiding_cause;
	char complaint[768];
};

static void note_byte(struct reader *reader, int byte)
{
	const char *cause = NULL;

	reader->line += reader->line_has_ended;
	if (!byte)
		cause = "it has a zero byte, as UTF-16 does; save the file as UTF-8";
	else if (reader->after_return && byte != '\n' && byte != '\r')
		cause = "a carriage return alone ends no line; save the file with LF or CRLF";
	if (cause && !reader->hiding_cause) {
		reader->hiding_cause = cause;
		reader->hiding_line = reader->line;
	}
	reader->line_has_ended = byte == '\n';
	reader->after_return = byte == '\r';
}

/*
 * Reads a byte. A no-break space, which comes with text copied from a web page, reads as a space.
 */
static int next_byte(FILE *file)
{
	int byte = getc(file), next;

	if (byte != 0xc2)
		return byte;
	next = getc(file);
	if (next == 0xa0)
		return ' ';
	ungetc(next, file);
	return byte;
}

/* Like fgets(), but also counts lines, and notes the bytes that would hide the rest of a line. */
static char *read_part(char *to, int size, void *context)
{
	struct reader *reader = context;
	int length = 0, byte = 0;

	while (length < size - 1 && byte != '\n' && (byte = next_byte(reader->file)) != EOF) {
		note_byte(reader, byte);
		to[length++] = (char)byte;
	}
	if (!length)
		return NULL;
	to[length] = '\0';
	return to;
}

static const char *apply(const struct reader *reader, struct config_line line)
{
	size_t length = strlen(line.value);
	char unquoted[length + 1];

	if (length >= 2 && strchr("\"'", line.value[0]) &&
	    line.value[length - 1] == line.value[0]) {
		memcpy(unquoted, line.value + 1, length - 2);
		unquoted[length - 2] = '\0';
		line.value = unquoted;
	}
	return reader->set(reader->context, &line);
}

static int on_setting(void *context, const char *section, const char *name, const char *value)
{
	struct reader *reader = context;
	const char *remedy =
		apply(reader, (struct config_line){ reader->line, section, name, value });

	if (remedy)
		snprintf(reader->complaint, sizeof(reader->complaint),
			 "cannot use '%.40s = %.200s'; %s", name, value, remedy);
	return !remedy;
}

/* Returns the number of the first bad line, or 0. */
static int parse(struct reader *reader)
{
	/* Otherwise an indented setting would continue the one before. */
	ini_allow_multiline = false;
	ini_inline_comment_prefixes = "#;";
	ini_stop_on_first_error = true;
	/* Let the line buffer grow. Otherwise the rest of a long line would be read as the next. */
	ini_use_stack = false;
	ini_allow_realloc = true;
	ini_max_line = LONGEST_LINE;
	return ini_parse_stream(read_part, reader, on_setting, reader);
}

/* Returns NULL with errno set. */
static FILE *open_file(const char *path, bool again)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | (again ? O_NONBLOCK : 0));
	struct stat status;
	FILE *file = NULL;

	if (fd < 0)
		return NULL;
	if (again && !fstat(fd, &status) && (S_ISFIFO(status.st_mode) || isatty(fd)))
		errno = ESPIPE;
	else
		file = fdopen(fd, "r");
	if (!file)
		close(fd);
	return file;
}

enum config_result config_read(const char *path, unsigned flags, config_fn *set, void *context)
{
	struct reader reader = { .file = open_file(path, flags & CONFIG_AGAIN),
				 .set = set,
				 .context = context,
				 .line_has_ended = true,
				 .complaint = "not a setting; write name = value" };
	int line = reader.file ? parse(&reader) : 0;
	int error = !reader.file || ferror(reader.file) || line < 0 ? errno : 0;

	if (reader.file)
		fclose(reader.file);
	if (error == ENOENT && flags & CONFIG_OPTIONAL)
		return CONFIG_ABSENT;
	if (error)
		log_line("cannot read %s: %s; name a readable file with --config", path,
			 error == ESPIPE ? "a pipe can be read only once" : strerror(error));
	else if (reader.hiding_cause)
		log_line("%s:%d: %s", path, reader.hiding_line, reader.hiding_cause);
	else if (line)
		log_line("%s:%d: %s", path, line, reader.complaint);
	return error || line || reader.hiding_cause ? CONFIG_BAD : CONFIG_READ;
}
