#include "ctl/stat_list.h"

#include <string.h>

static bool record_is_valid(const struct stat_record *record)
{
	if (!memchr(record->name, '\0', sizeof(record->name)) || !record->name[0] ||
	    record->name[strspn(record->name, "abcdefghijklmnopqrstuvwxyz0123456789_")] ||
	    !memchr(record->meaning, '\0', sizeof(record->meaning)))
		return false;
	for (const char *at = record->meaning; *at; at++) {
		if (*at < ' ' || *at > '~' || *at == '\\')
			return false;
	}
	return true;
}

bool stat_list_is_valid(struct stat_list list)
{
	for (const struct stat_record *record = list.begin; record < list.end; record++) {
		if (!record_is_valid(record))
			return false;
	}
	return true;
}

uint64_t stat_value(struct stat_list list, const char *name)
{
	for (const struct stat_record *record = list.begin; record < list.end; record++) {
		if (!strcmp(record->name, name))
			return record->value;
	}
	return 0;
}

const char *stat_reason(const struct stat_record *record, const char *prefix)
{
	size_t length = strlen(prefix);

	if (record->is_gauge || strncmp(record->name, prefix, length) != 0)
		return NULL;
	return record->name + length;
}
