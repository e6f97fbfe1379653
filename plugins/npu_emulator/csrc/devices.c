/* Cards and contexts. A "card" is an id among all that are installed; a "device" is an index among the visible. */
#include <ctype.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "emulator.h"

static int initialised, visible_count, visible[MAX_CARDS];
static char contexts[MAX_CARDS];
static __thread int selected = -1;
static int default_device = -1;

static int installed(void) {
    int count = atoi(setting("NPU_EMULATOR_CARDS", "2"));
    return count < MAX_CARDS ? count : MAX_CARDS;
}

static int read_visible(void) {
    const char *list = getenv("ASCEND_RT_VISIBLE_DEVICES");
    int count = 0;
    if (!list)
        for (; count < installed(); count++) visible[count] = count;
    for (char *end; list && isdigit((unsigned char)*list); list = *end == ',' ? end + 1 : end) {
        long card = strtol(list, &end, 10);
        if (count && card <= visible[count - 1]) return 0;
        if (card >= installed()) break;
        visible[count++] = card;
    }
    return count;
}

/* Once it is initialised, the runtime no longer follows the variable. */
static int device_count(void) { return initialised ? visible_count : (visible_count = read_visible()); }
static int current_device(void) { return selected >= 0 ? selected : default_device; }
int current_card(void) { return current_device() < 0 ? -1 : visible[current_device()]; }

int drvGetDevNum(int *count) { TRACE; *count = installed(); return 0; }

/* With CANN 8.3 and later torch_npu puts off choosing a device, and names a default one in this JSON file. */
int aclInit(const char *configuration) {
    TRACE;
    if (initialised) return E_REPEATED_INIT;
    char text[4096] = "";
    FILE *file = configuration ? fopen(configuration, "r") : NULL;
    if (file) {
        text[fread(text, 1, sizeof text - 1, file)] = 0;
        fclose(file);
    }
    if (device_count() && strstr(text, "defaultDevice")) default_device = 0;
    initialised = 1;
    return 0;
}

int aclrtGetDeviceCount(uint32_t *count) {
    TRACE;
    return (*count = device_count()) ? 0 : fail(E_NO_DEVICE, "emulator: no device");
}

int aclrtSetDevice(int device) {
    TRACE;
    if (device < 0 || device >= device_count()) return fail(E_BAD_DEVICE, "emulator: invalid device %d", device);
    contexts[device] = 1;
    selected = device;
    return 0;
}

int aclrtGetDevice(int *device) {
    if (selected < 0) return E_NO_CONTEXT;
    *device = selected;
    return 0;
}

int aclrtGetCurrentContext(void **context) {
    if (current_device() < 0) return E_NO_CONTEXT;
    *context = contexts + current_device();
    return 0;
}

int aclrtSetCurrentContext(void *context) {
    if (!context) return E_NO_CONTEXT;
    selected = (char *)context - contexts;
    return 0;
}

int aclrtGetPrimaryCtxState(int device, uint32_t *flags, int *active) { *active = contexts[device]; return 0; }
int aclrtDeviceCanAccessPeer(int *can, int device, int peer) { *can = 1; return 0; }
const char *aclrtGetSocName(void) { return setting("NPU_EMULATOR_SOC", "Ascend910B4"); }

/* Plausible figures, not facts about any chip. */
enum { CUBE_CORES = 20, VECTOR_CORES = 40, L2_BYTES = 96 << 20 };
int aclGetDeviceCapability(uint32_t device, int what, int64_t *value) {
    *value = what == 0 ? CUBE_CORES : what == 1 ? VECTOR_CORES : L2_BYTES;
    return 0;
}

/* Limits on the cores of a device or a stream are kept and reported. They change no kernel. */
static uint32_t core_limits[MAX_CARDS][2];
static uint32_t cores(int what) { return what ? VECTOR_CORES : CUBE_CORES; }
int aclrtGetDeviceResLimit(int device, int what, uint32_t *value) {
    if (device < 0 || device >= MAX_CARDS) return E_BAD_DEVICE;
    *value = core_limits[device][!!what] ?: cores(what);
    return 0;
}
int aclrtSetDeviceResLimit(int device, int what, uint32_t value) {
    if (device < 0 || device >= MAX_CARDS || value > cores(what)) return E_PARAMETER;
    core_limits[device][!!what] = value;
    return 0;
}

/* All work is synchronous, so a card is idle whenever it is asked. The struct starts with two percentages. */
int aclrtGetDeviceUtilizationRate(int device, int32_t *rates) { rates[0] = rates[1] = 0; return 0; }
