#include "ctl/table.h"

#include <stdarg.h>

#define CELL_BYTES 256
#define PIDS_SHOWN 3u

static void add_titles(struct table *table)
{
	for (size_t i = 0; i < table->column_count; i++)
		table_cell(table, "%s", table->columns[i].title);
}

void table_print(FILE *file, const struct column *columns, size_t count,
		 void (*rows)(struct table *table, const void *context), const void *context)
{
	struct table table = { NULL, columns, count };

	add_titles(&table);
	rows(&table, context);
	table.file = file;
	add_titles(&table);
	rows(&table, context);
}

static int escape(const char *text, char *shown)
{
	char *end = shown;

	for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
		if (*at < ' ' || *at > '~' || *at == '\\')
			end += sprintf(end, "\\x%02x", *at);
		else
			*end++ = (char)*at;
	}
	*end = '\0';
	return (int)(end - shown);
}

void table_cell(struct table *table, const char *format, ...)
{
	char text[CELL_BYTES], shown[4 * CELL_BYTES];
	size_t column = table->next;
	bool last = column + 1 == table->column_count;
	int *width = &table->widths[column];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	*width = max_of(*width, escape(text[0] ? text : "-", shown));
	table->next = last ? 0 : column + 1;
	if (table->file)
		fprintf(table->file, "%*s%s",
			table->columns[column].right ? *width
			: last			     ? 0
						     : -*width,
			shown, last ? "\n" : "  ");
}

void table_amount(struct table *table, double amount)
{
	static const char *const units[] = { "", "k", "M", "G", "T", "P", "E" };
	size_t unit = 0;
	int places;

	for (; amount >= 999.5 && unit + 1 < ARRAY_SIZE(units); unit++)
		amount /= 1000;
	places = amount >= 99.95 ? 0 : amount >= 9.995 ? 1 : 2;
	if (!unit && amount == (double)(int)amount)
		places = 0;
	table_cell(table, "%.*f%s", places, amount, units[unit]);
}

void table_pids(struct table *table, const int32_t *pids, uint32_t count)
{
	char text[CELL_BYTES] = "", *end = text;

	for (uint32_t i = 0; i < min_of(count, PIDS_SHOWN); i++)
		end += sprintf(end, i ? ",%d" : "%d", pids[i]);
	if (count > PIDS_SHOWN)
		sprintf(end, ",+%u", count - PIDS_SHOWN);
	table_cell(table, "%s", text);
}
