#include "ctl/names.h"

#include <limits.h>
#include <pwd.h>
#include <stdio.h>

/* Decodes UTF-8 as RFC 3629 defines it. */
uint32_t name_next_character(const char **text)
{
	static const uint32_t least[] = { 0, 0, 0x80, 0x800, 0x10000 };
	const uint8_t *bytes = (const uint8_t *)(*text)++;
	uint32_t length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
	uint32_t character = bytes[0] & 0x7fu >> length;

	if (bytes[0] < 0x80)
		return bytes[0];
	if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
		return REPLACEMENT_CHARACTER;
	for (uint32_t i = 1; i < length; i++) {
		if (bytes[i] >> 6 != 2)
			return REPLACEMENT_CHARACTER;
		character = character << 6 | (bytes[i] & 0x3fu);
	}
	if (character < least[length] || character > 0x10ffff ||
	    (character >= 0xd800 && character <= 0xdfff))
		return REPLACEMENT_CHARACTER;
	*text += length - 1;
	return character;
}

const char *name_of_user(uid_t user)
{
	/*
	 * Cache the last name: a look-up may go to a directory server, and a listing has one user
	 * many times in a row.
	 */
	static char name[LOGIN_NAME_MAX];
	static uid_t known;
	const struct passwd *entry;

	if (name[0] && user == known)
		return name;
	known = user;
	entry = getpwuid(user);
	if (entry && entry->pw_name[0])
		snprintf(name, sizeof(name), "%s", entry->pw_name);
	else
		snprintf(name, sizeof(name), "%u", user);
	return name;
}
