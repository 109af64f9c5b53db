#include "shim/runtime/symbols.h"

#include <sys/auxv.h>

/*
 * Nothing here calls a function that a program or library may have replaced. A replacement that
 * allocates or copies would call a hook, which would need the very look-up that is in progress.
 */
typeof(getauxval) __getauxval;

/* Marks a version that is kept only for old programs. */
#define HIDDEN_VERSION 0x8000

struct tables {
	const Elf64_Sym *symbols;
	const char *names;
	const Elf64_Versym *versions;
	const uint32_t *gnu_hash, *old_hash;
};

static struct tables tables_of(const struct link_map *object)
{
	struct tables tables;

	/* An initialiser might become a call to memset(). */
	tables.symbols = NULL;
	tables.names = NULL;
	tables.versions = NULL;
	tables.gnu_hash = tables.old_hash = NULL;
	for (const Elf64_Dyn *entry = object->l_ld; entry && entry->d_tag != DT_NULL; entry++) {
		/*
		 * In a read-only dynamic section, the dynamic linker leaves offsets where it would
		 * otherwise put addresses.
		 */
		uintptr_t value = entry->d_un.d_ptr;
		const void *table =
			(void *)(value < object->l_addr ? value + object->l_addr : value);

		if (entry->d_tag == DT_SYMTAB)
			tables.symbols = table;
		else if (entry->d_tag == DT_STRTAB)
			tables.names = table;
		else if (entry->d_tag == DT_VERSYM)
			tables.versions = table;
		else if (entry->d_tag == DT_GNU_HASH)
			tables.gnu_hash = table;
		else if (entry->d_tag == DT_HASH)
			tables.old_hash = table;
	}
	return tables;
}

static bool is_same(const char *a, const char *b)
{
	for (; *a && *a == *b; a++)
		b++;
	return *a == *b;
}

static bool defines(const struct tables *tables, uint32_t index, const char *name)
{
	const Elf64_Sym *symbol = &tables->symbols[index];

	return symbol->st_value && ELF64_ST_BIND(symbol->st_info) != STB_LOCAL &&
	       !(tables->versions && tables->versions[index] & HIDDEN_VERSION) &&
	       is_same(tables->names + symbol->st_name, name);
}

/*
 * Searches DT_GNU_HASH, which holds a header, a Bloom filter, the buckets, and then a hash for each
 * symbol. Returns the symbol's index, or 0.
 */
static uint32_t search_by_hash(const struct tables *tables, const char *name)
{
	const uint32_t *header = tables->gnu_hash, *buckets = header + 4 + 2 * (size_t)header[2];
	uint32_t bucket_count = header[0], first_hashed = header[1], hash = 5381;

	for (const char *at = name; *at; at++)
		hash = hash * 33 + (uint8_t)*at;
	for (uint32_t index = bucket_count ? buckets[hash % bucket_count] : 0; index; index++) {
		uint32_t entry = buckets[bucket_count + index - first_hashed];

		if (entry >> 1 == hash >> 1 && defines(tables, index, name))
			return index;
		/* The lowest bit ends a bucket. */
		if (entry & 1)
			break;
	}
	return 0;
}

/*
 * A linear search, for the few objects that have only DT_HASH. That table gives the number of
 * symbols.
 */
static uint32_t search_all(const struct tables *tables, const char *name)
{
	for (uint32_t index = 1; tables->old_hash && index < tables->old_hash[1]; index++) {
		if (defines(tables, index, name))
			return index;
	}
	return 0;
}

static void *address_in(const struct link_map *object, const char *name)
{
	struct tables tables = tables_of(object);
	uintptr_t address;
	uint32_t index;

	if (!tables.symbols || !tables.names)
		return NULL;
	index = tables.gnu_hash ? search_by_hash(&tables, name) : search_all(&tables, name);
	if (!index)
		return NULL;
	address = object->l_addr + tables.symbols[index].st_value;
	if (ELF64_ST_TYPE(tables.symbols[index].st_info) == STT_GNU_IFUNC)
		return ((void *(*)(unsigned long))address)(__getauxval(AT_HWCAP));
	return (void *)address;
}

static struct definition search_from(const struct link_map *object, const char *name)
{
	for (; object; object = object->l_next) {
		void *address = address_in(object, name);

		if (address)
			return (struct definition){ address, object };
	}
	return (struct definition){ 0 };
}

const struct link_map *symbols_own_object(void)
{
	const struct link_map *object = _r_debug.r_map;

	while (object && object->l_ld != _DYNAMIC)
		object = object->l_next;
	return object;
}

struct definition symbol_first(const char *name)
{
	return search_from(_r_debug.r_map, name);
}

struct definition symbol_next(const char *name)
{
	const struct link_map *own = symbols_own_object();
	struct definition next = search_from(own ? own->l_next : NULL, name);

	/* A shim that was loaded after libc hooks nothing, but still calls it. */
	return next.address ? next : symbol_first(name);
}

void *symbol_in_libc(const char *name)
{
	static const struct link_map *_Atomic libc;

	/* No library has a reason to replace this function, so its object is libc. */
	if (!load_relaxed(&libc))
		store_relaxed(&libc, symbol_first("_IO_list_resetlock").object);
	return address_in(load_relaxed(&libc), name);
}
