/* A stand-in for libixml.so. Every call reads its result from the file that IXML_STANDIN names.
 *
 * The file's lines are `CHIP KEY VALUE`, where CHIP is an index or `all`. The last matching line wins. If KEY
 * is a function's name, that function returns VALUE as its status. If KEY is `error`, every call on the chip does.
 *
 * Compiling with -DOLD drops the version suffixes, such as `_v2`, and omits Iluvatar's own `ixml*` functions.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char bus_id[32]; } PciInfo;
typedef struct { unsigned long long total, free, used; } Memory;
typedef struct { unsigned gpu, memory; } Utilization;
typedef struct { unsigned pid; unsigned long long used; } Process;

const int sizes[] = {sizeof(PciInfo), sizeof(Memory), sizeof(Utilization), sizeof(Process)};
_Static_assert(sizeof(PciInfo) == 68 && sizeof(Memory) == 24 && sizeof(Process) == 16, "the maker's header");

#ifdef OLD
#define VERSIONED(name, suffix) name
#else
#define VERSIONED(name, suffix) name##suffix
#endif

/* Handles have their high bits set, so a call fails if the plugin truncates a handle to an int. */
typedef uintptr_t Chip;
#define BASE ((Chip)0x7f00 << 32)
#define ALL (BASE - 1)

static const char *setting(Chip chip, const char *key) {
    static char value[2048];
    char line[sizeof value], who[16], name[64];
    int start, found = 0;
    FILE *file = fopen(getenv("IXML_STANDIN"), "r");
    while (fgets(line, sizeof line, file))
        if (sscanf(line, "%15s %63s %n", who, name, &start) == 2 && !strcmp(name, key))
            if (!strcmp(who, "all") || BASE + atoi(who) == chip) found = sscanf(line + start, "%[^\n]", value) == 1;
    fclose(file);
    return found ? value : "";
}

#define NUMBER(chip, key) atoll(setting(chip, key))
#define CHECK(chip) do { \
    int failure = (chip) < ALL ? 2 : NUMBER(chip, __func__) ?: NUMBER(chip, "error"); \
    if (failure) return failure; } while (0)
#define ANSWER(chip, ...) do { CHECK(chip); *out = (__VA_ARGS__); return 0; } while (0)
#define TEXT(chip, key) do { \
    CHECK(chip); return (unsigned)snprintf(out, room, "%s", setting(chip, key)) < room ? 0 : 7; } while (0)

int VERSIONED(nvmlInit, _v2)(void) { return NUMBER(ALL, "init"); }
int nvmlSystemGetNVMLVersion(char *out, unsigned room) { TEXT(ALL, "library"); }
int nvmlSystemGetDriverVersion(char *out, unsigned room) {
    if (NUMBER(ALL, "init")) return 1;
    TEXT(ALL, "driver");
}
int VERSIONED(nvmlDeviceGetCount, _v2)(unsigned *out) { ANSWER(ALL, NUMBER(ALL, "count")); }
int VERSIONED(nvmlDeviceGetHandleByIndex, _v2)(unsigned index, Chip *out) { ANSWER(BASE + index, BASE + index); }
int nvmlDeviceGetName(Chip chip, char *out, unsigned room) { TEXT(chip, "name"); }
int nvmlDeviceGetUUID(Chip chip, char *out, unsigned room) { TEXT(chip, "uuid"); }
int nvmlDeviceGetMinorNumber(Chip chip, unsigned *out) { ANSWER(chip, NUMBER(chip, "minor")); }

int VERSIONED(nvmlDeviceGetPciInfo, _v3)(Chip chip, PciInfo *out) {
    CHECK(chip);
    *out = (PciInfo){.bus = NUMBER(chip, "bus"), .id = 0x00021E3E};
    snprintf(out->legacy, sizeof out->legacy, "0000:%02X:00.0", out->bus & 0xFF);
#ifndef OLD
    snprintf(out->bus_id, sizeof out->bus_id, "00000000:%02X:00.0", out->bus);
#endif
    return 0;
}

int nvmlDeviceGetMemoryInfo(Chip chip, Memory *out) {
    unsigned long long total = 32768ULL << 20, used = NUMBER(chip, "used_mib") << 20;
    ANSWER(chip, (Memory){total, total - used, used});
}

int nvmlDeviceGetUtilizationRates(Chip chip, Utilization *out) {
    ANSWER(chip, (Utilization){NUMBER(chip, "utilization"), 85});
}

int nvmlDeviceGetTemperature(Chip chip, int sensor, unsigned *out) { ANSWER(chip, NUMBER(chip, "temperature")); }
int nvmlDeviceGetComputeMode(Chip chip, int *out) { ANSWER(chip, NUMBER(chip, "compute_mode")); }

static unsigned power(Chip chip, const char *key) { return NUMBER(chip, key) * (NUMBER(chip, "in_watts") ? 1 : 1000); }
int nvmlDeviceGetPowerUsage(Chip chip, unsigned *out) { ANSWER(chip, power(chip, "watts")); }

int nvmlDeviceGetComputeRunningProcesses(Chip chip, unsigned *count, Process *out) {
    CHECK(chip);
    unsigned room = *count, pid, mib;
    const char *rest = setting(chip, "processes");
    *count = 0;
    for (int length; sscanf(rest, "%u:%u%n", &pid, &mib, &length) == 2; rest += length, ++*count)
        if (*count < room) out[*count] = (Process){pid, (unsigned long long)mib << 20};
    return *count > room ? 7 : 0;
}

int nvmlDeviceOnSameBoard(Chip a, Chip b, int *out) {
    long long board = NUMBER(a, "board");
    if (!board) return 3;
    ANSWER(a, board == NUMBER(b, "board"));
}

int nvmlDeviceGetTopologyCommonAncestor(Chip a, Chip b, int *out) { ANSWER(a, (a ^ b) & 2 ? 50 : 10); }

#ifndef OLD
int ixmlDeviceGetHealth(Chip chip, unsigned long long *out) { ANSWER(chip, NUMBER(chip, "health")); }

int ixmlDeviceGetBoardPowerUsage(Chip chip, unsigned *out) {
    if (!NUMBER(chip, "board")) return 3;
    ANSWER(chip, power(chip, "board_watts"));
}
#endif
