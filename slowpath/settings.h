/* The table of acceld's settings: each one's name, help text, and how its value is parsed. */
#ifndef ACCEL_SLOW_SETTINGS_H
#define ACCEL_SLOW_SETTINGS_H

#include "slowpath/options.h"

#define DEFAULT_CONFIG "/etc/accel/accel.conf"
#define DEFAULT_TAP "accel0"

/* A setter returns NULL, or what the value should have been. */
typedef const char *setter_fn(struct options *options, const char *value);

struct setting {
	const char *name, *argument;
	setter_fn *set; /* NULL for what only the command line can say */
	const char *help;
	/* The bytes of struct options that only a restart can change. A reload takes all others. */
	size_t fixed_from, fixed_to;
	/* For a list, to which each line or flag adds: flags replace what the file has listed. */
	void (*clear)(struct options *options);
	bool per_user; /* each line or flag is for one user, or for all */
};

/* settings.c asserts that this is the length of the table. */
#define SETTING_COUNT 20u

extern const struct setting settings[];

/* Returns the setting with the @name of that @length, or NULL. */
const struct setting *find_setting(const char *name, size_t length);

/* Gives the zeroed @options the defaults that are not zero, except for the tap's name. */
void settings_set_defaults(struct options *options);

#endif
