/* A stand-in for libmxsml. Compiling with -DMINIMAL omits the functions that an old release might lack. */
#define NOT_SUPPORTED 3
#define TOO_SMALL 10
#include "stand_in.h"
#include <stddef.h>

typedef struct {
    uint32_t id, unused;
    char address[32];
    uint32_t gpu_id, node_id;
    char uuid[96];
    uint32_t brand, mode;
    char name[32];
} info;
typedef struct { int32_t count, ids[128]; } id_list;
typedef struct { int32_t code; char text[64]; } reason;
typedef struct { int64_t visible_total, visible_used, total, used, xtt_total, xtt_used; } memory;
typedef struct { uint32_t mv, ma, mw; } rail;
typedef struct { char address[32]; uint32_t gpu_id; uint64_t bytes; } process_memory;
typedef struct { uint32_t pid; char name[64]; uint32_t count; process_memory per_gpu[64]; } process;

_Static_assert(sizeof(info) == 184 && offsetof(info, uuid) == 48 && offsetof(info, name) == 152, "info");
_Static_assert(sizeof(process_memory) == 48 && offsetof(process_memory, bytes) == 40, "process_memory");
_Static_assert(sizeof(process) == 3144 && offsetof(process, per_gpu) == 72, "process");

int mxSmlInit(void) { return ask("init"); }
unsigned mxSmlGetDeviceCount(void) { return ask("count") ? 0 : atoi(answer); }

int mxSmlGetDeviceInfo(unsigned i, info *out) {
    ASK("info %u", i);
    *out = (info){.id = i, .gpu_id = 4711 + i};
    sscanf(answer, "%31s %95s %u %u %31[^\n]", out->address, out->uuid, &out->brand, &out->mode, out->name);
    return 0;
}

int mxSmlGetMemoryInfo(unsigned i, memory *out) {
    ASK("memory %u", i);
    *out = (memory){1 << 18, 1 << 10, 0, 0, 1LL << 31, 1LL << 30};
    sscanf(answer, "%ld %ld", &out->total, &out->used);
    return 0;
}

#ifndef MINIMAL
int mxSmlGetDeviceState(unsigned i, int *state) { GIVE(state, "state %u", i); }
int mxSmlGetDeviceIpUsage(unsigned i, int engine, int *percent) { GIVE(percent, "usage %u %d", i, engine); }
int mxSmlGetTemperatureInfo(unsigned i, int sensor, int *out) { GIVE(out, "temp %u %d", i, sensor); }
int mxSmlGetDeviceTopology(unsigned i, unsigned j, int *path) { GIVE(path, "path %u %u", i, j); }
int mxSmlGetDeviceBoardId(unsigned i) { return ask("board %u", i) ? -1 : atoi(answer); }
unsigned mxSmlGetSgpuCount(unsigned i) { return ask("slices %u", i) ? 0 : atoi(answer); }

int mxSmlGetTotalEnergyConsumption(unsigned i, unsigned long long *mj) { GIVE(mj, "energy %u", i); }

int mxSmlGetTotalEccErrors(unsigned i, unsigned counts[5]) {
    ASK("ecc %u", i);
    EACH_WORD(word) *counts++ = atoi(word);
    return 0;
}

int mxSmlGetDeviceVersion(unsigned i, int unit, char *version, unsigned *size) {
    ASK("version %u %d", i, unit);
    strncpy(version, answer, *size);
    return 0;
}

int mxSmlGetAllLimitedDevices(id_list *out) {
    ASK("limited");
    out->count = 0;
    EACH_WORD(word) out->ids[out->count++] = atoi(word);
    return 0;
}

int mxSmlGetLimitedDeviceInfo(unsigned i, info *out) {
    ASK("limited %u", i);
    memset(out, '?', sizeof *out);
    sscanf(answer, "%31s", out->address);
    return 0;
}

int mxSmlGetDeviceUnavailableReason(unsigned i, reason *out) {
    ASK("reason %u", i);
    sscanf(answer, "%63[^\n]", out->text);
    return 0;
}

int mxSmlGetBoardPowerInfo(unsigned i, unsigned *count, rail *out) {
    ASK("rails %u", i);
    if (*count < 3) return *count = 3, TOO_SMALL;
    *count = 0;
    EACH_WORD(word) out[(*count)++] = (rail){12000, 999, strtoul(word, NULL, 10)};
    return 0;
}

/* Each process also uses 8 GiB on another card, which the plugin must not count for this one. */
int mxSmlGetSingleGpuProcess(unsigned i, unsigned *count, process *out) {
    unsigned room = *count;
    ASK("processes %u", i);
    *count = 0;
    EACH_WORD(word) {
        process one = {.name = "python", .count = 2, .per_gpu = {{"0000:fe:00.0", 1, 1ULL << 33}}};
        sscanf(word, "%u,%lu,%31s", &one.pid, &one.per_gpu[1].bytes, one.per_gpu[1].address);
        if (*count < room) out[*count] = one;
        ++*count;
    }
    return *count > room ? TOO_SMALL : 0;
}
#endif
