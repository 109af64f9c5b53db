#include "ctl/text.h"

#include <inttypes.h>

#include "ctl/names.h"

#define KEY_COLUMNS 24

/* A name is bytes, not always UTF-8. In JSON each byte outside ASCII is its Latin-1 letter. */
static void put_escaped(struct writer *writer, const char *text, bool quoted)
{
	const char *quote = quoted ? "\"" : "";

	fputs(quote, writer->file);
	for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
		if (*at < ' ' || *at > '~' || *at == '\\' || (quoted && *at == '"'))
			fprintf(writer->file, writer->json ? "\\u%04x" : "\\x%02x", *at);
		else
			fputc(*at, writer->file);
	}
	fputs(quote, writer->file);
}

static void put_either(struct writer *writer, const char *in_json, const char *on_terminal)
{
	fputs(writer->json ? in_json : on_terminal, writer->file);
}

static void put_key(struct writer *writer, const char *key)
{
	if (writer->json)
		fprintf(writer->file, "%s\"%s\": ", writer->started ? ", " : "", key);
	else if (writer->in_row)
		fprintf(writer->file, " %s=", key);
	else
		fprintf(writer->file, "%s%-*s", writer->started ? "\n" : "", KEY_COLUMNS, key);
	writer->started = true;
}

void write_begin(struct writer *writer)
{
	put_either(writer, "{", "");
}

void write_end(struct writer *writer)
{
	put_either(writer, "}\n", "\n");
}

void write_string(struct writer *writer, const char *key, const char *value)
{
	put_key(writer, key);
	if (value[0])
		put_escaped(writer, value, writer->json || writer->in_row);
	else
		put_either(writer, "null", "-");
}

void write_number(struct writer *writer, const char *key, int64_t value)
{
	put_key(writer, key);
	if (value >= 0)
		fprintf(writer->file, "%" PRId64, value);
	else
		put_either(writer, "null", "-");
}

void write_flag(struct writer *writer, const char *key, int value)
{
	put_key(writer, key);
	if (value < 0)
		put_either(writer, "null", "unknown");
	else
		put_either(writer, value ? "true" : "false", value ? "yes" : "no");
}

void write_cpus(struct writer *writer, const char *key, const cpu_set_t *cpus)
{
	write_string(writer, key, cpus_format(cpus).text);
}

void write_list(struct writer *writer, const char *key)
{
	put_key(writer, key);
	put_either(writer, "[", "");
	writer->started = false;
}

void write_row(struct writer *writer)
{
	put_either(writer, writer->started ? ", {" : "{", "\n ");
	writer->in_row = true;
	writer->started = false;
}

void write_row_end(struct writer *writer)
{
	put_either(writer, "}", "");
	writer->in_row = false;
}

void write_list_end(struct writer *writer)
{
	put_either(writer, "]", writer->started ? "" : "-");
	writer->started = true;
}

void write_name(struct writer *writer, const char *key, const char *name)
{
	put_key(writer, key);
	if (!name[0]) {
		fputs("null", writer->file);
		return;
	}
	fputc('"', writer->file);
	while (*name) {
		uint32_t character = name_next_character(&name);

		if (character > 0xffff)
			fprintf(writer->file, "\\u%04x\\u%04x",
				0xd800 + ((character - 0x10000) >> 10), 0xdc00 + character % 0x400);
		else if (character < ' ' || character > '~' || character == '\\' ||
			 character == '"')
			fprintf(writer->file, "\\u%04x", character);
		else
			fputc((int)character, writer->file);
	}
	fputc('"', writer->file);
}

void write_decimal(struct writer *writer, const char *key, double value)
{
	put_key(writer, key);
	fprintf(writer->file, "%.3f", value);
}

void write_pids(struct writer *writer, const char *key, const int32_t *pids, uint32_t count)
{
	put_key(writer, key);
	fputc('[', writer->file);
	for (uint32_t i = 0; i < count; i++)
		fprintf(writer->file, i ? ", %d" : "%d", pids[i]);
	fputc(']', writer->file);
}

void write_object(struct writer *writer, const char *key)
{
	put_key(writer, key);
	fputc('{', writer->file);
	writer->started = false;
}

void write_object_end(struct writer *writer)
{
	fputc('}', writer->file);
	writer->started = true;
}

void write_line(struct writer *writer, const char *label, const char *text)
{
	fprintf(writer->file, "\n%s", label);
	put_escaped(writer, text, false);
}
