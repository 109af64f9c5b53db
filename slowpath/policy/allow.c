#include "slowpath/policy/allow.h"

#include <arpa/inet.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define SEPARATORS ", \t"
#define DIGITS "0123456789"
#define V4_PREFIX 96u

/* Longer than any valid word, so a word that is truncated to this is still invalid. */
#define WORD_MAX 64

struct scanner {
	const char *rest;
	char word[WORD_MAX]; /* empty at the end */
};

static void advance(struct scanner *scanner)
{
	const char *start = scanner->rest + strspn(scanner->rest, SEPARATORS);
	size_t length = strcspn(start, SEPARATORS);

	snprintf(scanner->word, WORD_MAX, "%.*s", (int)min_of(length, (size_t)WORD_MAX), start);
	scanner->rest = start + length;
}

static bool is_at(const struct scanner *scanner, const char *word)
{
	return !strcasecmp(scanner->word, word);
}

PRINTF(1, 2) static const char *remedy(const char *format, ...)
{
	static char text[256];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	return text;
}

/* Reads a number from @least to @most. Returns the text that follows it, or NULL. */
static const char *read_number(const char *text, uint32_t least, uint32_t most, uint32_t *number)
{
	size_t digits = strspn(text, DIGITS);

	if (!digits || digits > 5)
		return NULL;
	*number = (uint32_t)strtoul(text, NULL, 10);
	return *number >= least && *number <= most ? text + digits : NULL;
}

static const char *read_ports(const char *word, struct allow_entry *entry)
{
	uint32_t first = 1, last = UINT16_MAX;

	if (strcasecmp(word, "any") != 0) {
		const char *rest = read_number(word, 1, UINT16_MAX, &first);

		last = first;
		if (rest && *rest == '-')
			rest = read_number(rest + 1, first, UINT16_MAX, &last);
		if (!rest || *rest)
			return remedy("'%s' is no port, so give one from 1 to 65535, a range such "
				      "as 8000-8099, or any",
				      word);
	}
	entry->first_port = (uint16_t)first;
	entry->last_port = (uint16_t)last;
	return NULL;
}

static struct address masked(const struct address *address, uint32_t prefix)
{
	struct address network;

	for (uint32_t i = 0; i < ARRAY_SIZE(network.words); i++) {
		uint32_t bits = clamp(prefix, 32 * i, 32 * (i + 1)) - 32 * i;

		network.words[i] = bits ? address->words[i] & htonl(~0u << (32 - bits)) : 0;
	}
	return network;
}

static const char *read_network(const char *word, struct allow_entry *entry)
{
	const char *slash = strchr(word, '/'), *rest = "";
	bool v4 = !strchr(word, ':');
	uint32_t skipped = v4 ? V4_PREFIX : 0, length = 128 - skipped;
	struct address address = address_from_v4(0);
	char text[WORD_MAX];

	if (!strcasecmp(word, "any")) {
		*entry = (struct allow_entry){ .families = ALLOW_V4 | ALLOW_V6 };
		return NULL;
	}
	snprintf(text, sizeof(text), "%.*s", (int)strcspn(word, "/"), word);
	if (slash)
		rest = read_number(slash + 1, 0, length, &length);
	if (!rest || *rest ||
	    inet_pton(v4 ? AF_INET : AF_INET6, text, &address.words[v4 ? 3 : 0]) != 1)
		return remedy("'%s' is no network, so give an address, a prefix such as "
			      "192.0.2.0/24 or 2001:db8::/32, or any",
			      word);
	entry->prefix = (uint8_t)(skipped + length);
	entry->network = masked(&address, entry->prefix);
	entry->families = address_is_v4(&entry->network) ? ALLOW_V4 : ALLOW_V6;
	if (address_equal(&entry->network, &address))
		return NULL;
	/*
	 * Refuse host bits: one host or its whole network may be meant, and a guess could open the
	 * port.
	 */
	inet_ntop(v4 ? AF_INET : AF_INET6, &entry->network.words[v4 ? 3 : 0], text, sizeof(text));
	return remedy("'%s' has bits beyond its prefix, so write %s/%u, or the address alone", word,
		      text, length);
}

/* Whether the networks end here, because ports or the end of the text follow. */
static bool ends_networks(const struct scanner *scanner, const char *keyword)
{
	struct scanner ahead = *scanner;

	advance(&ahead);
	return !scanner->word[strspn(scanner->word, DIGITS "-")] ||
	       (is_at(scanner, "any") && is_at(&ahead, keyword));
}

static const char *explain_form(const char *keyword)
{
	return remedy("write ports, '%s' and networks, such as 80, 8000-8099 %s 192.0.2.0/24",
		      keyword, keyword);
}

static const char *add_network(struct allow_list *list, const char *keyword, struct scanner ports,
			       struct allow_entry entry)
{
	for (; !is_at(&ports, keyword); advance(&ports)) {
		if (list->count == ALLOW_ENTRIES_MAX)
			return remedy("list at most %u pairs of a port range and a network",
				      ALLOW_ENTRIES_MAX);
		read_ports(ports.word, &entry);
		list->entries[list->count++] = entry;
	}
	return NULL;
}

static const char *add_clause(struct allow_list *list, const char *keyword, struct scanner *scanner)
{
	const struct scanner ports = *scanner;
	const char *wrong = NULL;
	struct allow_entry entry;

	for (; !is_at(scanner, keyword); advance(scanner)) {
		if (!scanner->word[0] || is_at(scanner, "from") || is_at(scanner, "to"))
			return explain_form(keyword);
		if ((wrong = read_ports(scanner->word, &entry)))
			return wrong;
	}
	advance(scanner);
	if (is_at(&ports, keyword) || !scanner->word[0])
		return explain_form(keyword);
	do {
		wrong = read_network(scanner->word, &entry)
				?: add_network(list, keyword, ports, entry);
		advance(scanner);
	} while (!wrong && !ends_networks(scanner, keyword));
	return wrong;
}

const char *allow_add(struct allow_list *list, const char *keyword, const char *text)
{
	struct scanner scanner = { .rest = text };
	uint32_t before = list->count;
	const char *wrong = NULL;

	advance(&scanner);
	while (scanner.word[0] && !wrong)
		wrong = add_clause(list, keyword, &scanner);
	if (wrong)
		list->count = before;
	return wrong;
}

bool allow_has(const struct allow_list *list, uint16_t port, const struct address *peer)
{
	uint8_t family = address_is_v4(peer) ? ALLOW_V4 : ALLOW_V6;
	uint16_t number = ntohs(port);

	for (uint32_t i = 0; i < list->count; i++) {
		const struct allow_entry *entry = &list->entries[i];
		struct address network;

		if (number < entry->first_port || number > entry->last_port ||
		    !(entry->families & family))
			continue;
		network = masked(peer, entry->prefix);
		if (address_equal(&network, &entry->network))
			return true;
	}
	return false;
}
