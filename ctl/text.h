/*
 * Writes a report as JSON or for a terminal, from the same calls. Strings are escaped in both, so
 * they may hold any bytes.
 */
#ifndef ACCEL_TEXT_H
#define ACCEL_TEXT_H

#include <stdio.h>

#include "common/base/cpus.h"

struct writer {
	FILE *file;
	bool json;
	bool in_row, started; /* whether the object or list has a member yet */
};

void write_begin(struct writer *writer);
void write_end(struct writer *writer);

/* An empty string and a negative number are unknown: null in JSON. */
void write_string(struct writer *writer, const char *key, const char *value);
void write_number(struct writer *writer, const char *key, int64_t value);
void write_flag(struct writer *writer, const char *key, int value);
void write_cpus(struct writer *writer, const char *key, const cpu_set_t *cpus);

/* A list of objects. On a terminal each is a line. */
void write_list(struct writer *writer, const char *key);
void write_row(struct writer *writer);
void write_row_end(struct writer *writer);
void write_list_end(struct writer *writer);

/* For JSON only. A name keeps its UTF-8, and each byte that is not valid there becomes U+FFFD. */
void write_name(struct writer *writer, const char *key, const char *name);
void write_decimal(struct writer *writer, const char *key, double value);
void write_pids(struct writer *writer, const char *key, const int32_t *pids, uint32_t count);
void write_object(struct writer *writer, const char *key);
void write_object_end(struct writer *writer);

/* For a terminal only. */
void write_line(struct writer *writer, const char *label, const char *text);

#endif
