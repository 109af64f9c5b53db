/* A unit's settings, as `systemctl show` gives them. */
#ifndef ACCEL_PROPERTIES_H
#define ACCEL_PROPERTIES_H

#include "common/base/sysfs.h"

/* Lines of NAME=VALUE, each ended by a null byte. */
struct properties {
	char *text; /* the caller frees it */
	size_t size;
};

/* Logs why it fails. */
bool properties_fetch(struct properties *unit, const char *name);

/* Empty for one that this systemd does not have. */
const char *property(const struct properties *unit, const char *name);

/* Takes the next word of a list, without its quotes. Returns false at the end. */
bool next_word(const char **list, struct path *word);
bool has_word(const char *list, const char *word);

/* What Environment=, EnvironmentFile= and UnsetEnvironment= make of a variable. Empty if unset. */
struct path unit_variable(const struct properties *unit, const char *name);

#endif
