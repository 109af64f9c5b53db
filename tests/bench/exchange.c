#include "tests/bench/exchange.h"

#include <err.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/bench/tool.h"

#define TEXT(literal) ((struct iovec){ (literal), sizeof(literal) - 1 })

/* A key belongs to one connection, so its value is always known. */
struct key {
	struct iovec set_head, get, value;
};

/* A connection's pipelined GETs. It is made once, since no key changes after it is filled. */
struct batch {
	struct iovec request, reply;
};

static struct exchange_settings settings;
static struct key *keys;
static struct batch *batches;
static struct iovec value_head;

static PRINTF(1, 2) struct iovec formatted(const char *format, ...)
{
	va_list arguments;
	char *text;
	int length;

	va_start(arguments, format);
	length = must(vasprintf(&text, format, arguments), "vasprintf");
	va_end(arguments);
	return (struct iovec){ text, (size_t)length };
}

void exchanges_init(const struct exchange_settings *wanted, size_t connections)
{
	size_t size = wanted->payloads.size;

	settings = *wanted;
	srand48((long)settings.seed);
	payloads_init(&settings.payloads);
	value_head = formatted("$%zu\r\n", size);
	keys = new_buffer(connections * settings.keys * sizeof(*keys));
	if (settings.pipeline)
		batches = new_buffer(connections * sizeof(*batches));
	for (size_t i = 0; i < connections * settings.keys; i++) {
		keys[i].set_head =
			formatted("*3\r\n$3\r\nSET\r\n$16\r\nkey:%012zu\r\n$%zu\r\n", i, size);
		keys[i].get = formatted("*2\r\n$3\r\nGET\r\n$16\r\nkey:%012zu\r\n", i);
	}
}

static uint64_t random_below(uint64_t limit)
{
	return (uint64_t)lrand48() % limit;
}

static struct message plain(struct iovec bytes)
{
	return (struct message){ { bytes }, 1, 0, bytes.iov_len, bytes.iov_len };
}

static struct message framed(struct iovec head, struct iovec value)
{
	struct iovec end = TEXT("\r\n");
	size_t length = head.iov_len + value.iov_len + end.iov_len;

	return (struct message){ { head, value, end }, MESSAGE_PARTS, 0, length, length };
}

static void make_get(struct exchange *exchange, const struct key *key)
{
	exchange->request = plain(key->get);
	exchange->reply = framed(value_head, key->value);
}

static void append(struct iovec *bytes, const struct message *message)
{
	bytes->iov_base = realloc(bytes->iov_base, bytes->iov_len + message->length);
	if (!bytes->iov_base)
		err(EXIT_FAILURE, "realloc");
	for (const struct iovec *part = message->parts; part < message->parts + message->count;
	     part++) {
		memcpy((uint8_t *)bytes->iov_base + bytes->iov_len, part->iov_base, part->iov_len);
		bytes->iov_len += part->iov_len;
	}
}

static void make_batch(struct exchange *exchange, size_t connection)
{
	struct batch *batch = &batches[connection];

	if (!batch->request.iov_len) {
		for (size_t i = 0; i < settings.keys; i++) {
			make_get(exchange, &keys[connection * settings.keys + i]);
			append(&batch->request, &exchange->request);
			append(&batch->reply, &exchange->reply);
		}
	}
	exchange->request = plain(batch->request);
	exchange->reply = plain(batch->reply);
}

/* Makes a SET of @key, or an echo if @key is NULL. */
static void make_store(struct exchange *exchange, struct key *key, struct iovec payload)
{
	if (!key) {
		exchange->request = exchange->reply = plain(payload);
		return;
	}
	key->value = payload;
	exchange->request = framed(key->set_head, payload);
	exchange->reply = plain(TEXT("+OK\r\n"));
}

void exchange_make(struct exchange *exchange, enum purpose purpose, size_t connection,
		   uint64_t sequence)
{
	struct key *key =
		settings.keys ? &keys[connection * settings.keys + sequence % settings.keys] : NULL;

	if (settings.pipeline && purpose == LOAD)
		make_batch(exchange, connection);
	else if (key && purpose != FILL &&
		 (purpose == READ_BACK || random_below(100) < settings.get_percent))
		make_get(exchange, key);
	else
		make_store(exchange, key, payload_random());
	/* A short reply costs no more to check than to drop. */
	if (purpose == LOAD && exchange->reply.length > KIB && random_below(settings.check_every))
		exchange->use = COUNTED;
	else
		exchange->use = CHECKED;
}

bool exchange_make_recycling(struct exchange *exchange)
{
	static size_t made;
	/* Redis takes two exchanges to return a payload. */
	size_t index = settings.keys ? made / 2 : made;
	struct iovec payload = payload_to_recycle(index);

	if (!payload.iov_len)
		return false;
	if (settings.keys && made % 2)
		make_get(exchange, keys);
	else
		make_store(exchange, settings.keys ? keys : NULL, payload);
	exchange->use = RECYCLED;
	made++;
	return true;
}

void message_skip(struct message *message, size_t length)
{
	message->left -= length;
	while (length) {
		struct iovec *part = &message->parts[message->first];
		size_t step = min_of(length, part->iov_len);

		part->iov_base = (uint8_t *)part->iov_base + step;
		part->iov_len -= step;
		message->first += !part->iov_len;
		length -= step;
	}
}

void message_check(struct message *message, const uint8_t *bytes, size_t length)
{
	while (length) {
		const struct iovec *part = &message->parts[message->first];
		const uint8_t *wanted = part->iov_base;
		size_t step = min_of(length, part->iov_len), at = 0;

		if (memcmp(bytes, wanted, step) != 0) {
			while (bytes[at] == wanted[at])
				at++;
			errx(EXIT_FAILURE, "wrong byte at %zu of a reply of %zu: 0x%02x for 0x%02x",
			     message->length - message->left + at, message->length, bytes[at],
			     wanted[at]);
		}
		message_skip(message, step);
		bytes += step;
		length -= step;
	}
}
