/* The congestion control algorithms, by the names that --cc and TCP_CONGESTION take. */
#ifndef ACCEL_CONGESTION_H
#define ACCEL_CONGESTION_H

#include <string.h>

#include "common/base/base.h"

#define CONGESTION_NAME_BYTES 16

enum congestion {
	CONGESTION_DEFAULT, /* whichever acceld's --cc names */
	CONGESTION_CUBIC,
	CONGESTION_DCTCP,
	CONGESTION_TIMELY,
	CONGESTION_END
};

/* The result is padded with zeros to CONGESTION_NAME_BYTES. */
static inline const char *congestion_name(uint32_t id)
{
	static const char names[CONGESTION_END][CONGESTION_NAME_BYTES] = { "", "cubic", "dctcp",
									   "timely" };

	return names[id % CONGESTION_END];
}

/* @name ends at a zero, or after @length bytes. Returns CONGESTION_DEFAULT if it is unknown. */
static inline enum congestion congestion_named(const char *name, size_t length)
{
	enum congestion id = CONGESTION_END;

	if (!name)
		return CONGESTION_DEFAULT;
	length = strnlen(name, length);
	while (--id && (length != strlen(congestion_name(id)) ||
			memcmp(name, congestion_name(id), length) != 0))
		continue;
	return id;
}

#endif
