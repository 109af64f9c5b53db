/* The lists of allow-in and allow-out. */
#include "slowpath/policy/allow.h"

#include <arpa/inet.h>
#include <stdio.h>

#include "tests/unit/rig/test.h"

static struct allow_list list;

static void parse(const char *text)
{
	list.count = 0;
	assert_null(allow_add(&list, "from", text));
}

static bool has(uint16_t port, const char *peer)
{
	struct address address = address_from_v4(0);

	if (inet_pton(AF_INET, peer, &address.words[3]) != 1)
		assert_int_equal(inet_pton(AF_INET6, peer, &address), 1);
	return allow_has(&list, htons(port), &address);
}

TEST(an_empty_list_has_nothing)
{
	parse(" , ");
	assert_false(has(80, "192.0.2.1") || has(80, "::1"));
}

TEST(ranges_and_networks_include_their_ends)
{
	parse("8000-8099 from 192.0.2.64/27");
	assert_true(has(8000, "192.0.2.64") && has(8099, "192.0.2.95"));
	assert_false(has(7999, "192.0.2.64") || has(8100, "192.0.2.64"));
	assert_false(has(8000, "192.0.2.63") || has(8000, "192.0.2.96"));
}

TEST(each_port_goes_with_each_network_of_its_clause_and_no_other)
{
	parse("80,443\tFROM 192.0.2.1,  2001:DB8::/32, 6379 from ::1 any from 198.51.100.7");
	assert_true(has(80, "192.0.2.1") && has(443, "192.0.2.1") && has(443, "2001:db8:ffff::1"));
	assert_true(has(6379, "::1") && has(1, "198.51.100.7") && has(65535, "198.51.100.7"));
	assert_false(has(6379, "192.0.2.1") || has(80, "::1") || has(80, "192.0.2.2"));
	assert_false(has(80, "2001:db9::1") || has(22, "203.0.113.1"));
}

TEST(only_any_covers_both_families)
{
	parse("1 from 0.0.0.0/0, 2 from ::/0, 3 from Any, 4 from ::ffff:192.0.2.0/120");
	assert_true(has(1, "192.0.2.1") && !has(1, "::1") && !has(1, "::192.0.2.1"));
	assert_true(!has(2, "192.0.2.1") && has(2, "::1"));
	assert_true(has(3, "192.0.2.1") && has(3, "::1"));
	assert_true(has(4, "192.0.2.1") && !has(4, "192.0.3.1"));
}

TEST(lines_add_up_and_have_their_own_keyword)
{
	list.count = 0;
	assert_null(allow_add(&list, "to", "1 to ::1"));
	assert_null(allow_add(&list, "to", "any to 192.0.2.1"));
	assert_non_null(allow_add(&list, "to", "2 from ::1"));
	assert_true(has(1, "::1") && has(2, "192.0.2.1") && !has(2, "::1"));
}

TEST(a_mistake_is_named_and_adds_nothing)
{
	static const char *const mistakes[][2] = {
		{ "80", "write ports" },
		{ "any", "write ports" },
		{ "80 from", "write ports" },
		{ "from any", "write ports" },
		{ "80 to any", "write ports" },
		{ "80 from any, 443", "write ports" },
		{ "80 from 192.0.2.1 10", "write ports" },
		{ "0 from any", "'0' is no port" },
		{ "65536 from any", "'65536' is no port" },
		{ "4294967376 from any", "is no port" },
		{ "-80 from any", "is no port" },
		{ "+80 from any", "is no port" },
		{ "80- from any", "is no port" },
		{ "90-80 from any", "is no port" },
		{ "0x50 from any", "is no port" },
		{ "http from any", "'http' is no port" },
		{ "80 192.0.2.1", "'192.0.2.1' is no port" },
		{ "80 from 443", "'443' is no network" },
		{ "80 from example.org", "'example.org' is no network" },
		{ "80 from 192.0.2", "is no network" },
		{ "80 from 192.0.2.010", "is no network" },
		{ "80 from 192.0.2.0/", "is no network" },
		{ "80 from 192.0.2.0/33", "is no network" },
		{ "80 from 192.0.2.0/24x", "is no network" },
		{ "80 from 0.0.0.0/-0", "is no network" },
		{ "80 from ::/129", "is no network" },
		{ "80 from [::1]", "is no network" },
		{ "80 from fe80::1%eth0", "is no network" },
		{ "80 from any, 192.0.2.7/24", "write 192.0.2.0/24," },
		{ "80 from 2001:db8::1/32", "write 2001:db8::/32," },
	};

	for (size_t i = 0; i < ARRAY_SIZE(mistakes); i++) {
		const char *remedy;

		parse("22 from ::1");
		remedy = allow_add(&list, "from", mistakes[i][0]);
		if (!remedy || !strstr(remedy, mistakes[i][1]))
			fail_msg("'%s' gave: %s", mistakes[i][0], remedy ?: "no complaint");
		assert_int_equal(list.count, 1);
	}
}

TEST(a_word_or_a_list_that_is_too_long_is_refused)
{
	char text[1000];

	parse("");
	snprintf(text, sizeof(text), "80 from 192.0.2.0/%0900d", 24);
	assert_non_null(allow_add(&list, "from", text));
	for (uint32_t i = 1; i < ALLOW_ENTRIES_MAX; i++)
		assert_null(allow_add(&list, "from", "1 from ::1"));
	assert_non_null(allow_add(&list, "from", "2, 3 from ::1"));
	assert_null(allow_add(&list, "from", "4 from ::1"));
	assert_true(has(4, "::1") && !has(2, "::1"));
}

TEST(every_bit_inside_a_prefix_counts_and_none_beyond)
{
	for (uint32_t prefix = 0; prefix <= 128; prefix++) {
		char text[64];

		snprintf(text, sizeof(text), "1 from ::/%u", prefix);
		parse(text);
		for (uint32_t bit = 0; bit < 128; bit++) {
			struct address peer = { { 0 } };

			((uint8_t *)&peer)[bit / 8] = (uint8_t)(0x80 >> bit % 8);
			assert_int_equal(allow_has(&list, htons(1), &peer), bit >= prefix);
		}
	}
}
