/* A unit's settings, as `systemctl show` gives them. */
#ifndef ACCEL_PROPERTIES_H
#define ACCEL_PROPERTIES_H

#include "common/base/sysfs.h"

/* Lines of NAME=VALUE, each ended by a null byte. */
struct properties {
	char *text; /* the caller frees it */
	size_t size;
};

/* Runs `systemctl show` for the unit @name. Logs the reason if it fails. */
bool properties_fetch(struct properties *unit, const char *name);

/* The value of a property, or an empty string if this systemd does not have it. */
const char *property(const struct properties *unit, const char *name);

/* Takes the next word of a list, without its quotes. Returns false at the end. */
bool next_word(const char **list, struct path *word);
bool has_word(const char *list, const char *word);

/* What Environment=, EnvironmentFile= and UnsetEnvironment= make of a variable. Empty if unset. */
struct path unit_variable(const struct properties *unit, const char *name);

#endif
