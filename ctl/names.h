/* The names of programs and users, which may hold any bytes. */
#ifndef ACCEL_NAMES_H
#define ACCEL_NAMES_H

#include <sys/types.h>

#include "common/base/base.h"

#define REPLACEMENT_CHARACTER 0xfffdu

/* Takes one character of UTF-8 from a string, or one byte as REPLACEMENT_CHARACTER. */
uint32_t name_next_character(const char **text);

/*
 * The user's name, or the user id as text if there is no name. The text is good until the next
 * call.
 */
const char *name_of_user(uid_t user);

#endif
