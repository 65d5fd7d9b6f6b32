/* A stand-in for libcndev.so, which answers from the text file that CNDEV_STANDIN names.
 *
 * Each line is "SCOPE KEY VALUE", where SCOPE is "all" or a chip's index. A key that is a function's name makes
 * that function return the value as its status, and "fail_once" names a function whose first call fails.
 * Results are written at the byte offsets and with the whole sizes that Cambricon's header gives on x86-64, so
 * they owe nothing to the plugin's own structures. -DOLD gives a library of 2024, and -DANCIENT one of 2022.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ALL = -1, FIRST_HANDLE = 700 };
enum { WRONG_VERSION = 3, NOT_STARTED = 4, BAD_DEVICE = 6, TOO_SMALL = 9, NOT_SUPPORTED = 10, TIMEOUT = 17 };

static int started;

static char *setting(int handle, const char *key) {
    static char line[8192];
    char start[128];
    int length = handle == ALL ? sprintf(start, "all %s ", key) : sprintf(start, "%d %s ", handle - FIRST_HANDLE, key);
    FILE *file = fopen(getenv("CNDEV_STANDIN"), "r");
    char *value = NULL;
    while (!value && fgets(line, sizeof line, file))
        if (!strncmp(line, start, length)) value = strtok(line + length, "\n");
    fclose(file);
    return value;
}

static int64_t number(int handle, const char *key, int64_t otherwise) {
    char *value = setting(handle, key);
    return value ? atoll(value) : otherwise;
}

static int status_of(const char *function, int handle) {
    static int has_failed;
    char *flaky = setting(ALL, "fail_once");
    if (!flaky) has_failed = 0;
    if (flaky && !strcmp(flaky, function) && !has_failed++) return TIMEOUT;
    if (!started) return NOT_STARTED;
    if (handle != ALL && !setting(handle, "bus")) return BAD_DEVICE;
    return number(handle, function, 0);
}

static void put32(void *out, int offset, int32_t value) { memcpy((char *)out + offset, &value, 4); }
static void put64(void *out, int offset, int64_t value) { memcpy((char *)out + offset, &value, 8); }

#define CHECK(handle) \
    int status = status_of(__func__, handle); \
    if (status) return status
#define CLEAR(size) \
    CHECK(handle); \
    memset(out, 0, size)
#define CLEAR_VERSIONED(size) \
    CHECK(handle); \
    if (*(int32_t *)out != 6) return WRONG_VERSION; \
    memset((char *)out + 4, 0, size - 4)
#define ONE_NUMBER(function, size, key) \
    int function(void *out, int handle) { \
        CLEAR_VERSIONED(size); \
        put32(out, 4, number(handle, key, 0)); \
        return 0; \
    }

int cndevInit(int reserved) {
    int status = number(ALL, __func__, reserved);
    started = !status;
    return status;
}

int cndevGetDeviceCount(void *out) {
    int handle = ALL;
    CLEAR_VERSIONED(8);
    put32(out, 4, number(ALL, "count", 0));
    return 0;
}

#ifndef ANCIENT
int cndevGetDeviceHandleByIndex(int index, int32_t *out) {
    CHECK(FIRST_HANDLE + index);
    *out = FIRST_HANDLE + index;
    return 0;
}
#endif

const char *cndevGetCardNameStringByDevId(int handle) { return setting(handle, "name"); }

ONE_NUMBER(cndevGetDeviceUtilizationInfo, 328, "utilization")
ONE_NUMBER(cndevGetComputeMode, 8, "compute_mode")
ONE_NUMBER(cndevGetMimMode, 8, "mim")
ONE_NUMBER(cndevGetSMLUMode, 8, "smlu")

int cndevGetUUID(void *out, int handle) {
    CLEAR_VERSIONED(56);
    strcpy((char *)out + 4, setting(handle, "uuid"));
    return 0;
}

int cndevGetCardSN(void *out, int handle) {
    CLEAR_VERSIONED(24);
    put64(out, 8, number(handle, "serial", 0));
    put64(out, 16, 0xb0a2d);
    return 0;
}

int cndevGetVersionInfo(void *out, int handle) {
    CLEAR_VERSIONED(28);
    memcpy((char *)out + 4, (int32_t[]){1, 1, 6, 5, 10, 22}, 24);
    return 0;
}

int cndevGetTemperatureInfo(void *out, int handle) {
    CLEAR_VERSIONED(148);
    put32(out, 4, 21);
    put32(out, 120, number(handle, "temperature", 0));
    return 0;
}

int cndevGetCardHealthState(void *out, int handle) {
    CLEAR_VERSIONED(16);
    put32(out, 4, number(handle, "health", 1));
    put32(out, 8, number(handle, "device_state", 1));
    put32(out, 12, number(handle, "driver_state", 4));
    return 0;
}

int cndevGetECCInfo(void *out, int handle) {
    CLEAR_VERSIONED(72);
    put64(out, 40, 99);
    put64(out, 48, number(handle, "uncorrected", 0));
    return 0;
}

/* The setting is a list such as "4242:512 4243:16", of pids and MiB. */
int cndevGetProcessInfo(uint32_t *count, void *out, int handle) {
    CLEAR_VERSIONED(24);
    uint32_t capacity = *count;
    char *list = setting(handle, "processes");
    *count = 0;
    for (char *entry = list ? strtok(list, " ") : NULL; entry; entry = strtok(NULL, " "), ++*count) {
        if (*count >= capacity) continue;
        put32(out, 24 * *count + 4, atoi(entry));
        put64(out, 24 * *count + 8, 1024 * atoll(strchr(entry, ':') + 1));
        put64(out, 24 * *count + 16, 1 << 30);
    }
    return *count > capacity ? TOO_SMALL : 0;
}

int cndevTopologyGetRelationship(void *out, int handle, int other) {
    CLEAR_VERSIONED(8);
    char key[32];
    sprintf(key, "relation%d", other - FIRST_HANDLE);
    put32(out, 4, number(handle, key, 6));
    return 0;
}

int cndevGetMLULinkPortNumber(int handle) { return number(handle, "ports", 0); }

static char *port_setting(int handle, const char *name, int port) {
    char key[32];
    sprintf(key, "%s%d", name, port);
    return setting(handle, key);
}

int cndevGetMLULinkRemoteInfo(void *out, int handle, int port) {
    CLEAR_VERSIONED(376);
    char *uuid = port_setting(handle, "far_end", port);
    if (uuid) strcpy((char *)out + 48, uuid);
    return 0;
}

#if defined OLD || defined ANCIENT

int cndevGetPCIeInfo(void *out, int handle) {
    CLEAR_VERSIONED(48);
    put32(out, 16, number(handle, "domain", 0));
    put32(out, 20, number(handle, "bus", 0));
    return 0;
}

int cndevGetMemoryUsage(void *out, int handle) {
    CLEAR_VERSIONED(216);
    put64(out, 8, number(handle, "total_mib", 0));
    put64(out, 16, number(handle, "used_mib", 0));
    return 0;
}

int cndevGetPowerInfo(void *out, int handle) {
    CLEAR_VERSIONED(32);
    put32(out, 4, number(handle, "watts", 0));
    return 0;
}

#else

int cndevGetPCIeInfoV2(void *out, int handle) {
    CLEAR(64);
    put32(out, 8, 0xcabc);
    put32(out, 12, number(handle, "domain", 0));
    put32(out, 16, number(handle, "bus", 0));
    return 0;
}

int cndevGetMemoryUsageV2(void *out, int handle) {
    CLEAR(176);
    put64(out, 0, number(handle, "total_mib", 0));
    put64(out, 8, number(handle, "used_mib", 0));
    put64(out, 32, 10240);
    return 0;
}

int cndevGetDevicePowerInfo(void *out, int handle) {
    CLEAR(84);
    put32(out, 0, number(handle, "watts", 0));
    put32(out, 4, 250);
    return 0;
}

int cndevDeviceGetMinorNumber(uint32_t *out, int handle) {
    CHECK(handle);
    *out = number(handle, "minor", handle - FIRST_HANDLE);
    return 0;
}

int cndevGetMLULinkStatusV2(void *out, int handle, int port) {
    CLEAR(44);
    put32(out, 0, !port_setting(handle, "down", port));
    return 0;
}

int cndevDeviceGetFieldValues(int handle, int count, void *out) {
    CHECK(handle);
    int is_known = count == 1 && *(int32_t *)out == 71 && setting(handle, "energy_mj");
    int64_t value = number(handle, "energy_mj", 1), type = number(handle, "energy_type", 3);
    memset((char *)out + 4, 0, 44);
    put32(out, 4, is_known ? 0 : NOT_SUPPORTED);
    put64(out, 8, value);
    if (type == 0) memcpy((char *)out + 8, &(double){value}, 8);
    put32(out, 16, type);
    return 0;
}

#endif
