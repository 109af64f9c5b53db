#include "slowpath/config.h"

#include <errno.h>
#include <ini.h>
#include <stdio.h>
#include <string.h>

#include "slowpath/log.h"

#define NO_BREAK_SPACE "\xc2\xa0"

struct reader {
	config_fn *set;
	void *context;
	char complaint[512];
};

static const char *apply(const struct reader *reader, const char *name, const char *value)
{
	size_t length = strlen(value);
	char unquoted[1024];

	if (strstr(name, NO_BREAK_SPACE) || strstr(value, NO_BREAK_SPACE))
		return "it has a no-break space, so type the line again";
	if (length < 2 || !strchr("\"'", value[0]) || value[length - 1] != value[0])
		return reader->set(reader->context, name, value);
	/* What is cut short here is still too long for any setting. */
	snprintf(unquoted, sizeof(unquoted), "%.*s", (int)length - 2, value + 1);
	return reader->set(reader->context, name, unquoted);
}

static int on_setting(void *context, const char *section UNUSED, const char *name,
		      const char *value)
{
	struct reader *reader = context;
	const char *remedy = apply(reader, name, value);

	if (remedy)
		snprintf(reader->complaint, sizeof(reader->complaint),
			 "cannot use '%.40s = %.200s'; %s", name, value, remedy);
	return !remedy;
}

/* Returns the number of the first bad line, or 0. */
static int parse(FILE *file, struct reader *reader)
{
	/* Or an indented setting would continue the one before. */
	ini_allow_multiline = false;
	ini_inline_comment_prefixes = "#;";
	ini_stop_on_first_error = true;
	/* Or the rest of a long line would be read as the next. */
	ini_use_stack = false;
	ini_allow_realloc = true;
	ini_max_line = MIB;
	return ini_parse_file(file, on_setting, reader);
}

bool config_read(const char *path, bool may_be_absent, config_fn *set, void *context)
{
	struct reader reader = { set, context, "not a setting; write name = value" };
	FILE *file = fopen(path, "re");
	int line = file ? parse(file, &reader) : 0;
	int error = !file || ferror(file) ? errno : 0;

	if (file)
		fclose(file);
	if (error && !(error == ENOENT && may_be_absent))
		return fail("cannot read %s: %s; name a readable file with --config", path,
			    strerror(error));
	return !line || fail("%s:%d: %s", path, line, reader.complaint);
}
