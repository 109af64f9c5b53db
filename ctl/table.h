/* Columns for a terminal. Rows are given twice: first to be measured, and then to be printed. */
#ifndef ACCEL_TABLE_H
#define ACCEL_TABLE_H

#include <stdio.h>

#include "common/base/base.h"

#define MAX_COLUMNS 12

struct column {
	const char *title;
	bool right; /* aligned to the right */
};

struct table {
	FILE *file; /* NULL while it measures */
	const struct column *columns;
	size_t column_count, next;
	int widths[MAX_COLUMNS];
};

/* Calls @rows twice, which adds every cell in order. */
void table_print(FILE *file, const struct column *columns, size_t count,
		 void (*rows)(struct table *table, const void *context), const void *context);

/*
 * Adds the next cell. Bytes outside printable ASCII are shown as \xNN, and no text at all as a
 * dash.
 */
void table_cell(struct table *table, const char *format, ...) PRINTF(2, 3);

/* Adds a number with three digits and an SI prefix: 999, 1.00k, 12.3M. */
void table_amount(struct table *table, double amount);

/* Adds the first few process ids, and how many more there are. */
void table_pids(struct table *table, const int32_t *pids, uint32_t count);

#endif
