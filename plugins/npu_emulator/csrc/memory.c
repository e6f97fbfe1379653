/* Device memory is host memory. Untouched pages of a mapping are free, so a large card costs nothing. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "emulator.h"

enum { HOST = -1 };
typedef struct Block { struct Block *next; void *start; size_t size; int card; } Block;
static Block *blocks;
static size_t used[MAX_CARDS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* NPU_EMULATOR_MEMORY_MB lists a size for each card, and the last one serves for the rest. */
static size_t capacity(int card) {
    const char *sizes = setting("NPU_EMULATOR_MEMORY_MB", "4096");
    for (const char *comma; card > 0 && (comma = strchr(sizes, ',')); card--) sizes = comma + 1;
    return strtoull(sizes, NULL, 10) << 20;
}

static int allocate(void **out, size_t size, int card) {
    void *start = MAP_FAILED;
    pthread_mutex_lock(&lock);
    Block *block = card == HOST || size <= capacity(card) - used[card] ? malloc(sizeof *block) : NULL;
    if (block) start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) {
        free(block);
    } else {
        *block = (Block){blocks, start, size, card};
        blocks = block;
        if (card != HOST) used[card] += size;
        *out = start;
    }
    pthread_mutex_unlock(&lock);
    return start == MAP_FAILED ? E_NO_MEMORY : 0; /* the code that makes the allocator raise OutOfMemoryError */
}

int aclrtFree(void *start) {
    TRACE;
    pthread_mutex_lock(&lock);
    Block **link = &blocks;
    while (*link && (*link)->start != start) link = &(*link)->next;
    Block *block = *link;
    if (block) {
        *link = block->next;
        if (block->card != HOST) used[block->card] -= block->size;
    }
    pthread_mutex_unlock(&lock);
    if (!block) return E_PARAMETER;
    munmap(start, block->size);
    free(block);
    return 0;
}

int aclrtMalloc(void **out, size_t size, int policy) {
    TRACE;
    return current_card() < 0 ? E_NO_CONTEXT : allocate(out, size, current_card());
}
int aclrtMallocAlign32(void **out, size_t size, int policy) { return aclrtMalloc(out, size, policy); }
int aclrtMallocHost(void **out, size_t size) { TRACE; return allocate(out, size, HOST); }
int aclrtFreeHost(void *start) { return aclrtFree(start); }

/* Expandable segments. A physical handle only counts against the card, so contents do not outlast a mapping. */
typedef struct Range { struct Range *next; void *start; size_t size; } Range;
static Range *ranges; /* reserved or mapped; the latest first */

static int add_range(void *start, size_t size) {
    Range *range = malloc(sizeof *range);
    if (!range) return E_NO_MEMORY;
    pthread_mutex_lock(&lock);
    *range = (Range){ranges, start, size};
    ranges = range;
    pthread_mutex_unlock(&lock);
    return 0;
}

/* Its size, or 0 if no range starts there. */
static size_t remove_range(void *start) {
    pthread_mutex_lock(&lock);
    Range **link = &ranges;
    while (*link && (*link)->start != start) link = &(*link)->next;
    Range *range = *link;
    size_t size = range ? range->size : 0;
    if (range) *link = range->next;
    pthread_mutex_unlock(&lock);
    free(range);
    return size;
}

static void *no_access(void *start, size_t size) {
    return mmap(start, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (start ? MAP_FIXED : 0), -1, 0);
}

int aclrtReserveMemAddress(void **out, size_t size, size_t alignment, void *wanted, uint64_t flags) {
    TRACE;
    return (*out = no_access(NULL, size)) == MAP_FAILED ? E_NO_MEMORY : add_range(*out, size);
}
int aclrtReleaseMemAddress(void *start) { TRACE; return munmap(start, remove_range(start)) ? E_PARAMETER : 0; }
int aclrtMallocPhysical(void **handle, size_t size, void *where, uint64_t flags) { return aclrtMalloc(handle, size, 0); }
int aclrtFreePhysical(void *handle) { return aclrtFree(handle); }
int aclrtMapMem(void *start, size_t size, size_t offset, void *handle, uint64_t flags) {
    TRACE;
    return mprotect(start, size, PROT_READ | PROT_WRITE) ? E_PARAMETER : add_range(start, size);
}
int aclrtUnmapMem(void *start) { TRACE; return no_access(start, remove_range(start)) == MAP_FAILED ? E_PARAMETER : 0; }

/* No module of CANN holds memory here. */
int aclrtGetMemUsageInfo(uint32_t device, void *modules, size_t room, size_t *count) { *count = 0; return 0; }

int aclrtGetMemInfo(int kind, size_t *available, size_t *total) {
    TRACE;
    int card = current_card();
    if (card < 0) return E_NO_CONTEXT;
    *total = capacity(card);
    *available = *total - used[card];
    return 0;
}

int aclrtMemcpy(void *to, size_t room, const void *from, size_t size, int kind) {
    TRACE;
    if (size > room) return E_PARAMETER;
    memmove(to, from, size);
    return 0;
}

typedef struct { void *to; size_t room; const void *from; size_t size; int kind; } Copy;
static int replay_copy(void *data) {
    Copy *copy = data;
    return aclrtMemcpy(copy->to, copy->room, copy->from, copy->size, copy->kind);
}
int aclrtMemcpyAsync(void *to, size_t room, const void *from, size_t size, int kind, void *stream) {
    if (!npuEmulatorIsCapturing(stream)) return aclrtMemcpy(to, room, from, size, kind);
    Copy *copy = malloc(sizeof *copy);
    if (!copy) return E_NO_MEMORY;
    *copy = (Copy){to, room, from, size, kind};
    npuEmulatorCapture(stream, replay_copy, copy);
    return 0;
}

int aclrtMemset(void *to, size_t room, int value, size_t size) {
    TRACE;
    if (size > room) return E_PARAMETER;
    memset(to, value, size);
    return 0;
}
