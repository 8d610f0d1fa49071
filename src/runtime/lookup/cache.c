/* A bounded hash table of programs. The GIL guards it. */
#include "lookup.h"

enum { FIRST_CHAINS = 16, MAX_TEMPLATES = 2048 };

struct Entry {
    Entry *chain, *newer, *older;
    Program *program;
    uint64_t hash;
    size_t length;
    uint64_t words[];
};

static uint64_t hash_of(const Key *key) {
    /* Each word has its own multiplier, so the multiplications do not wait for one another. */
    uint64_t hash = 0, multiplier = 0x9e3779b97f4a7c15;
    for (size_t i = 0; i < key->length; i++, multiplier += 0xd1b54a32d192ed02)
        hash = (hash << 5 | hash >> 59) + key->words[i] * multiplier;
    hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 32;
}

static bool matches(const Entry *entry, const Key *key) {
    if (entry->length != key->length) return false;
    /* Word by word: wider loads would stall on the stores that have just written the key. */
    for (size_t i = 0; i < key->length; i++)
        if (entry->words[i] != key->words[i]) return false;
    return true;
}

static Entry **chain_of(const Table *table, uint64_t hash) { return &table->chains[hash & (table->chain_count - 1)]; }

static void unlist(Table *table, Entry *entry) {
    *(entry->newer ? &entry->newer->older : &table->newest) = entry->older;
    *(entry->older ? &entry->older->newer : &table->oldest) = entry->newer;
}

static void list_as_newest(Table *table, Entry *entry) {
    entry->newer = NULL;
    entry->older = table->newest;
    *(table->newest ? &table->newest->newer : &table->oldest) = entry;
    table->newest = entry;
}

static Entry *find(Table *table, const Key *key) {
    if (!table->newest || matches(table->newest, key)) return table->newest;
    uint64_t hash = hash_of(key);
    Entry *entry = *chain_of(table, hash);
    while (entry && !(entry->hash == hash && matches(entry, key))) entry = entry->chain;
    if (entry) {
        unlist(table, entry);
        list_as_newest(table, entry);
    }
    return entry;
}

/* Returns a borrowed reference, or NULL without an exception. */
Program *table_find(Table *table, const Key *key) {
    Entry *entry = find(table, key);
    return entry ? entry->program : NULL;
}

static void evict_oldest(Table *table) {
    Entry *entry = table->oldest, **link = chain_of(table, entry->hash);
    while (*link != entry) link = &(*link)->chain;
    *link = entry->chain;
    unlist(table, entry);
    table->size--;
    Program *program = entry->program;
    PyMem_Free(entry);
    Py_DECREF(program);
}

static void chain(Table *table, Entry *entry) {
    Entry **first = chain_of(table, entry->hash);
    entry->chain = *first;
    *first = entry;
}

static bool grow(Table *table) {
    size_t count = table->chain_count ? 4 * table->chain_count : FIRST_CHAINS;
    Entry **chains = PyMem_Calloc(count, sizeof *chains);
    if (!chains) return false;
    PyMem_Free(table->chains);
    table->chains = chains;
    table->chain_count = count;
    for (Entry *entry = table->oldest; entry; entry = entry->newer) chain(table, entry);
    return true;
}

int table_store(Table *table, const Key *key, Program *program) {
    Entry *entry = find(table, key);
    if (entry) {
        Py_SETREF(entry->program, (Program *)Py_NewRef(program));
        return 0;
    }
    size_t key_bytes = key->length * sizeof *key->words;
    bool has_room = 2 * table->size < table->chain_count || grow(table);
    if (!has_room || !(entry = PyMem_Malloc(sizeof *entry + key_bytes))) {
        PyErr_NoMemory();
        return -1;
    }
    entry->program = (Program *)Py_NewRef(program);
    entry->hash = hash_of(key);
    entry->length = key->length;
    memcpy(entry->words, key->words, key_bytes);
    chain(table, entry);
    list_as_newest(table, entry);
    if (++table->size > table->limit) evict_oldest(table);
    return 0;
}

static void empty(Cache *cache) {
    while (cache->exact.size) evict_oldest(&cache->exact);
    while (cache->templates.size) evict_oldest(&cache->templates);
    cache->hits = cache->misses = 0;
}

static PyObject *cache_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
    Py_ssize_t limit;
    if (!PyArg_ParseTuple(args, "n", &limit)) return NULL;
    Cache *self = (Cache *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->exact.limit = limit;
    self->templates.limit = limit ? MAX_TEMPLATES : 0;
    return (PyObject *)self;
}

static void cache_dealloc(PyObject *self) {
    Cache *cache = (Cache *)self;
    empty(cache);
    PyMem_Free(cache->exact.chains);
    PyMem_Free(cache->templates.chains);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *cache_clear(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    empty((Cache *)self);
    Py_RETURN_NONE;
}

static PyObject *cache_info(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    Cache *cache = (Cache *)self;
    return Py_BuildValue("KKnn", (unsigned long long)cache->hits, (unsigned long long)cache->misses,
                         (Py_ssize_t)cache->exact.limit, (Py_ssize_t)cache->exact.size);
}

PyTypeObject CacheType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "gemmsmith._runtime.Cache",
    .tp_basicsize = sizeof(Cache),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = cache_new,
    .tp_dealloc = cache_dealloc,
    .tp_methods =
        (PyMethodDef[]){{"clear", cache_clear, METH_NOARGS, NULL}, {"info", cache_info, METH_NOARGS, NULL}, {0}},
};
