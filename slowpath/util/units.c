#include "slowpath/util/units.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define BLANKS " \t"

/* A double holds every whole number up to here. */
#define LARGEST_AMOUNT 9e15

struct amount {
	double number;
	char prefix; /* as written, or 0 */
	int power;
	char unit[16]; /* without blanks */
};

/* Only decimal digits, with at most one point. */
static bool read_amount(const char *text, struct amount *amount)
{
	static const char prefixes[] = "kmgt";
	const char *rest = text + strspn(text, DIGITS), *prefix;
	size_t length = 0;
	char *end;

	if (*rest == '.')
		rest += 1 + strspn(rest + 1, DIGITS);
	*amount = (struct amount){ .number = strtod(text, &end) };
	if (end == text || end != rest)
		return false;
	rest += strspn(rest, BLANKS);
	prefix = *rest ? strchr(prefixes, tolower((unsigned char)*rest)) : NULL;
	if (prefix) {
		amount->prefix = *rest++;
		amount->power = (int)(prefix - prefixes) + 1;
	}
	for (; *rest && length < sizeof(amount->unit) - 1; rest++) {
		if (!strchr(BLANKS, *rest))
			amount->unit[length++] = *rest;
	}
	return !*rest;
}

static bool scale(const struct amount *amount, double base, double factor, uint64_t *result)
{
	double number = amount->number * factor;

	for (int i = 0; i < amount->power; i++)
		number *= base;
	if (number > LARGEST_AMOUNT)
		return false;
	*result = (uint64_t)number;
	return true;
}

static bool is_among(const char *word, const char *const *words)
{
	while (*words && strcasecmp(word, *words) != 0)
		words++;
	return *words;
}

#define IS_AMONG(word, ...) is_among(word, (const char *const[]){ __VA_ARGS__, NULL })

bool units_count(const char *text, uint64_t *count)
{
	struct amount amount;

	return !text[strspn(text, DIGITS)] && read_amount(text, &amount) &&
	       scale(&amount, 1, 1, count);
}

static bool names_bytes(const struct amount *amount)
{
	return IS_AMONG(amount->unit, "byte", "bytes") ||
	       (amount->power && IS_AMONG(amount->unit, "ib"));
}

bool units_size(const char *text, uint64_t *bytes)
{
	struct amount amount;

	return read_amount(text, &amount) &&
	       (names_bytes(&amount) || IS_AMONG(amount.unit, "", "b", amount.power ? "i" : "")) &&
	       scale(&amount, KIB, 1, bytes);
}

bool units_rate(const char *text, uint64_t *bytes_a_second)
{
	struct amount amount;
	bool case_was_kept = false;
	char *ending;

	if (!read_amount(text, &amount))
		return false;
	ending = amount.unit + max_of(strlen(amount.unit), (size_t)2) - 2;
	if (IS_AMONG(ending, "/s", "ps")) {
		/* To tc, mbps is megabytes. */
		case_was_kept =
			ending[1] == 's' && (amount.prefix == 'k' || !islower(amount.prefix));
		*ending = '\0';
	}
	if (IS_AMONG(amount.unit, "bit", "bits") || (case_was_kept && !strcmp(amount.unit, "b")))
		return scale(&amount, 1000, 1.0 / 8, bytes_a_second);
	return (names_bytes(&amount) || (case_was_kept && !strcmp(amount.unit, "B"))) &&
	       scale(&amount, KIB, 1, bytes_a_second);
}

bool units_time(const char *text, double *seconds)
{
	char *end;

	*seconds = strtod(text, &end);
	if (end == text)
		return false;
	end += strspn(end, BLANKS);
	if (IS_AMONG(end, "ms"))
		*seconds /= 1000;
	else if (IS_AMONG(end, "min"))
		*seconds *= 60;
	else
		return IS_AMONG(end, "", "s", "sec", "second", "seconds");
	return true;
}
