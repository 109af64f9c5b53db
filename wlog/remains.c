#include "wlog/remains.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "common/base/message.h"

/* The largest position or size that is accepted, so that adding to one cannot overflow. */
#define LARGEST_NUMBER (UINT64_C(1) << 62)

static int map_file(struct wlog_directory *directory, const char *name, const void **bytes,
		    size_t *length)
{
	int fd = wlog_directory_file(directory, name, O_RDONLY);
	struct stat status = { 0 };
	long address = 0;

	if (fd < 0)
		return fd;
	address = sys(SYS_fstat, fd, &status);
	if (!address && status.st_size)
		address = sys(SYS_mmap, NULL, status.st_size, PROT_READ, MAP_SHARED, fd, 0);
	sys(SYS_close, fd);
	if (address < 0)
		return wlog_directory_cannot(directory, (int)address, "map", name);
	*bytes = (const void *)address;
	*length = (size_t)status.st_size;
	return 0;
}

static int corrupt(struct wlog_directory *directory, const char *what)
{
	return wlog_directory_fail(
		directory, -EBADMSG,
		"%s/" WLOG_LOG
		" is corrupt: %s. Nothing was changed; to go on without its records, move it away",
		directory->path, what);
}

static int read_header(struct wlog_remains *remains, struct wlog_directory *directory)
{
	const struct wlog_header *header = (const struct wlog_header *)remains->view.image;

	if (!header || remains->image_bytes < offsetof(struct wlog_header, unused) ||
	    memcmp(header->magic, WLOG_MAGIC, sizeof(header->magic)) != 0)
		return corrupt(directory, "its header is not a write log's");
	if (header->version > WLOG_VERSION)
		return wlog_directory_fail(
			directory, -EPROTONOSUPPORT,
			"%s/" WLOG_LOG
			" has format version %u, which is newer than this release's %u. Nothing "
			"was changed; recover it with the release that wrote it",
			directory->path, header->version, WLOG_VERSION);
	if (remains->image_bytes <= sizeof(struct wlog_image))
		return corrupt(directory, "it has been cut short");
	if (header->checksum != wlog_header_checksum(header) || header->version != WLOG_VERSION)
		return corrupt(directory, "its header's checksum is wrong");
	if (header->ring_bytes != remains->image_bytes - sizeof(struct wlog_image) ||
	    header->ring_bytes % CACHE_LINE)
		return corrupt(directory, "its size is not the one in its header");
	remains->view.ring_bytes = header->ring_bytes;
	remains->view.seed = header->seed;
	return 0;
}

static bool is_whole_entry(const struct wlog_view *view, const struct wlog_entry *entry,
			   unsigned file)
{
	const struct wlog_name *name = &view->image->names[file][entry->name % 2];

	return entry->name < 2 && entry->size < LARGEST_NUMBER &&
	       entry->name_checksum == wlog_checksum(name, sizeof(*name), view->seed) &&
	       !name->path[sizeof(name->path) - 1] && (!name->path[0] || name->path[0] == '/');
}

static int read_checkpoint(struct wlog_remains *remains, struct wlog_directory *directory)
{
	struct wlog_checkpoint *state = &remains->state;

	for (size_t i = 0; i < ARRAY_SIZE(remains->view.image->copies); i++) {
		const struct wlog_checkpoint *copy = &remains->view.image->copies[i].checkpoint;

		if (copy->checksum == wlog_checkpoint_checksum(copy, remains->view.seed) &&
		    copy->sequence > state->sequence)
			*state = *copy;
	}
	if (!state->sequence || state->tail.position % CACHE_LINE ||
	    state->tail.position >= LARGEST_NUMBER)
		return corrupt(directory, "both of its checkpoints are damaged");
	for (unsigned file = 0; file < WLOG_FILES; file++) {
		if (state->files[file].used &&
		    !is_whole_entry(&remains->view, &state->files[file], file))
			return corrupt(directory, "the name of one of its files is damaged");
	}
	return 0;
}

static bool has_whole_head(const struct wlog_view *view, const struct wlog_record *record)
{
	return record->count <= WLOG_PIECES && record->size >= wlog_head_bytes(record->count) &&
	       record->size <= view->ring_bytes - record->position % view->ring_bytes &&
	       !(record->size % CACHE_LINE) &&
	       record->checksum == wlog_record_checksum(record, view->seed);
}

/*
 * Returns what is wrong with a record's pieces, or NULL. Its head has the right checksum, so a
 * fault here means corruption and not a torn write.
 */
static const char *check_pieces(const struct wlog_remains *remains,
				const struct wlog_record *record)
{
	uint64_t size = wlog_head_bytes(record->count), length = 0;

	for (size_t i = 0; i < record->count; i++) {
		struct wlog_piece piece = record->pieces[i];

		length += piece.length;
		if (piece.offset == WLOG_INLINE)
			size += piece.length;
		else if (piece.offset > remains->pool_bytes ||
			 piece.length > remains->pool_bytes - piece.offset)
			return "its records refer to a pool that is missing or has been cut short";
	}
	if (size > record->size || length != record->length ||
	    (record->file >= WLOG_FILES && record->file != WLOG_PADDING))
		return "a record contradicts itself";
	return NULL;
}

static bool has_whole_payload(const struct wlog_view *view, const struct wlog_record *record)
{
	struct wlog_payload payload = wlog_payload_of(view, record, 0);
	struct wlog_sum sum;

	wlog_sum_begin(&sum, view->seed);
	while (wlog_payload_next(&payload))
		wlog_sum_add(&sum, payload.bytes, payload.length);
	return record->file == WLOG_PADDING || record->payload_checksum == wlog_sum_end(&sum);
}

static int find_end(struct wlog_remains *remains, struct wlog_directory *directory)
{
	for (remains->end = remains->state.tail.position;;) {
		const struct wlog_record *record = wlog_record_at(&remains->view, remains->end);
		const char *fault;

		/*
		 * This is a record from an earlier pass over the ring, or unused space: the log
		 * ends here.
		 */
		if (record->position != remains->end || !record->size)
			return 0;
		remains->torn = !has_whole_head(&remains->view, record);
		if (remains->torn)
			return 0;
		fault = check_pieces(remains, record);
		if (fault)
			return corrupt(directory, fault);
		remains->torn = !has_whole_payload(&remains->view, record);
		if (remains->torn)
			return 0;
		remains->end += record->size;
	}
}

int wlog_remains_open(struct wlog_remains *remains, struct wlog_directory *directory)
{
	const void *image = NULL, *pool = NULL;
	int error;

	memset(remains, 0, sizeof(*remains));
	error = map_file(directory, WLOG_LOG, &image, &remains->image_bytes);
	remains->view.image = (struct wlog_image *)image;
	error = error ?: read_header(remains, directory) ?: read_checkpoint(remains, directory);
	if (error)
		return error;
	error = map_file(directory, WLOG_POOL, &pool, &remains->pool_bytes);
	remains->view.pool = pool;
	return error && error != -ENOENT ? error : find_end(remains, directory);
}

void wlog_remains_close(struct wlog_remains *remains)
{
	if (remains->view.image)
		sys(SYS_munmap, remains->view.image, remains->image_bytes);
	if (remains->view.pool)
		sys(SYS_munmap, remains->view.pool, remains->pool_bytes);
}

struct wlog_replay wlog_replay_of(const struct wlog_remains *remains, unsigned file)
{
	return (struct wlog_replay){ .remains = remains,
				     .file = file,
				     .next = remains->state.tail,
				     .offset = remains->state.files[file].size };
}

bool wlog_replay_next(struct wlog_replay *replay)
{
	const struct wlog_view *view = &replay->remains->view;

	replay->offset += replay->payload.length;
	replay->payload.length = 0;
	while (!wlog_payload_next(&replay->payload)) {
		const struct wlog_record *record = wlog_record_at(view, replay->next.position);

		if (replay->next.position >= replay->remains->end)
			return false;
		if (record->file == replay->file) {
			replay->payload = wlog_payload_of(view, record, replay->next.skip);
			replay->records++;
		}
		replay->next = (struct wlog_cursor){ replay->next.position + record->size, 0 };
	}
	return true;
}
