/* A stand-in for libnvidia-ml.so.1. It is compiled against NVIDIA's nvml.h, so it has the real library's ABI.
 * To build and use it:
 *
 *     cc -shared -fPIC -I SITE_PACKAGES/nvidia/cu13/include -o DIR/libnvidia-ml.so.1 nvml_standin.c
 *     LD_LIBRARY_PATH=DIR hwlease ls
 *
 * By default it shows 8 idle, healthy GPUs on an NVSwitch, each drawing 70 W. To change that, name a settings file
 * in NVML_STANDIN. The file is read at every call. Its lines are `SCOPE KEY VALUE`, and the last line that applies
 * wins. A scope is `all`, a GPU such as `gpu2`, or `gpu2.5` for the MIG instance in slot 5 of that GPU.
 *
 *     all count 4                  There are four GPUs.
 *     all nvmlInitWithFlags 18     The function of that name returns status 18.
 *     gpu1 error 15                Every call on that GPU returns status 15.
 *     gpu0 name Tesla T4           This sets the model. The keys uuid, pci, total_mib, used_mib, utilization,
 *                                  temperature and power_mw work in the same way.
 *     gpu0 energy_mj 5000          This fixes the energy counter, which otherwise grows with time.
 *     gpu0 compute 4242:900 77:-1  These are its compute processes as pid:MiB, where -1 is an unknown size.
 *                                  The keys graphics and mps list the other kinds of process.
 *     all process4242 python       This is the name of process 4242.
 *     gpu0 display 1               The GPU drives a display. The keys wddm (as in WSL2) and c2c (as on GH200) are
 *                                  also 0 or 1, and minor is the N of /dev/nvidiaN.
 *     gpu0 mig 1                   The GPU is in MIG mode.
 *     gpu0.0 gpu_instance 3        Slot 0 holds GPU instance 3. The key compute_instance sets the other id.
 *     gpu0 nvlinks 1 1 -1 -2       Each NVLink leads to that GPU, to a switch (-1), or is down (-2).
 *     gpu0 ancestor3 50            The PCIe path to GPU 3 has NVML's topology level 50.
 *     gpu0 recovery 1              The driver asks for recovery action 1. An older driver is simulated with -1.
 *                                  The other health keys are remap_failed, remap_pending, ecc and compute_mode.
 */
#include <nvml.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MIB = 1 << 20, RESERVED_MIB = 480, MIG_SLOTS = 7, LINKS = 18, SWITCH = -1, DOWN = -2 };

typedef nvmlDevice_t Gpu;
typedef nvmlReturn_t Status;

/* This is the process that called nvmlInit. As with the real library, a forked child must call it again. */
static pid_t started_in;
/* In NVML's view of MPS, each GPU is listed as two parts. Only their number is imitated. */
static int mps_view;

/* A handle holds its GPU's index and, for a MIG instance, its slot. */
static Gpu handle(int index, int slot) { return (Gpu)(intptr_t)((index + 1) * 16 + slot + 1); }
static int index_of(Gpu gpu) { return (intptr_t)gpu / 16 - 1; }
static int slot_of(Gpu gpu) { return (intptr_t)gpu % 16 - 1; }

/* Returns the value of a setting, or `otherwise`. This thread's next call overwrites the returned string. */
static const char *text(Gpu gpu, const char *key, const char *otherwise) {
    static __thread char found[4096];
    char line[sizeof found], own[32], scope[32], name[64];
    const char *path = getenv("NVML_STANDIN"), *result = otherwise;
    FILE *file = path ? fopen(path, "r") : NULL;
    if (!file) return result;
    snprintf(own, sizeof own, slot_of(gpu) < 0 ? "gpu%d" : "gpu%d.%d", index_of(gpu), slot_of(gpu));
    for (int start; fgets(line, sizeof line, file);) {
        line[strcspn(line, "\n")] = 0;
        if (sscanf(line, "%31s %63s %n", scope, name, &start) == 2 && !strcmp(name, key) &&
            (!strcmp(scope, "all") || !strcmp(scope, own)))
            result = strcpy(found, line + start);
    }
    fclose(file);
    return result;
}

static long long number(Gpu gpu, const char *key, long long otherwise) {
    const char *found = text(gpu, key, NULL);
    return found ? atoll(found) : otherwise;
}

static Status status_of(Gpu gpu, const char *function) {
    if (started_in != getpid()) return NVML_ERROR_UNINITIALIZED;
    return number(gpu, function, gpu ? number(gpu, "error", NVML_SUCCESS) : NVML_SUCCESS);
}

static Status copy(char *to, unsigned room, const char *from) {
    return (unsigned)snprintf(to, room, "%s", from) < room ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

#define CHECK(gpu) do { Status status = status_of(gpu, __func__); if (status) return status; } while (0)
#define GIVE(gpu, out, value) do { CHECK(gpu); *(out) = (value); return NVML_SUCCESS; } while (0)
#define READING(what, type, value) Status nvmlDeviceGet##what(Gpu gpu, type *out) { GIVE(gpu, out, value); }

/* The system */

Status nvmlInitWithFlags(unsigned flags) {
    Status status = number(NULL, __func__, NVML_SUCCESS);
    if (!status) started_in = getpid();
    mps_view = getenv("NVML_MPS_DEVICE_ENUMERATION") != NULL;
    return status;
}
Status nvmlInit(void) { return nvmlInitWithFlags(0); }
Status nvmlShutdown(void) { return status_of(NULL, __func__); }
const char *nvmlErrorString(Status status) { return "an error of the stand-in"; }
Status nvmlSystemGetDriverVersion(char *out, unsigned room) { return copy(out, room, "580.105.08"); }
Status nvmlSystemGetNVMLVersion(char *out, unsigned room) { return copy(out, room, "13.580.105.08"); }
Status nvmlSystemGetCudaDriverVersion(int *out) { GIVE(NULL, out, 13000); }
Status nvmlSystemGetCudaDriverVersion_v2(int *out) { GIVE(NULL, out, 13000); }
Status nvmlDeviceGetCount(unsigned *out) { GIVE(NULL, out, number(NULL, "count", 8) << mps_view); }

Status nvmlSystemGetProcessName(unsigned pid, char *out, unsigned room) {
    char key[32];
    snprintf(key, sizeof key, "process%u", pid);
    const char *name = text(NULL, key, NULL);
    return name ? copy(out, room, name) : NVML_ERROR_NOT_FOUND;
}

/* Identity */

Status nvmlDeviceGetHandleByIndex(unsigned index, Gpu *out) {
    if (index >= number(NULL, "count", 8)) return NVML_ERROR_INVALID_ARGUMENT;
    GIVE(handle(index, -1), out, handle(index, -1));
}

Status nvmlDeviceGetName(Gpu gpu, char *out, unsigned room) {
    CHECK(gpu);
    return copy(out, room, text(gpu, "name", "NVIDIA H100 80GB HBM3"));
}

Status nvmlDeviceGetUUID(Gpu gpu, char *out, unsigned room) {
    char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
    CHECK(gpu);
    snprintf(uuid, sizeof uuid, "%s-%08x-0000-4000-8000-%012x", slot_of(gpu) < 0 ? "GPU" : "MIG",
             0xa0000000 + index_of(gpu), slot_of(gpu) + 1);
    return copy(out, room, text(gpu, "uuid", uuid));
}

Status nvmlDeviceGetHandleByUUID(const char *wanted, Gpu *out) {
    char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
    for (int index = 0; index < number(NULL, "count", 8); index++)
        if (!nvmlDeviceGetUUID(handle(index, -1), uuid, sizeof uuid) && !strcmp(uuid, wanted))
            return nvmlDeviceGetHandleByIndex(index, out);
    return NVML_ERROR_NOT_FOUND;
}

static nvmlPciInfo_t pci_of(Gpu gpu) {
    nvmlPciInfo_t pci = {.bus = 0x1A + 0x10 * index_of(gpu), .pciDeviceId = 0x233010DE};
    sscanf(text(gpu, "pci", ""), "%x:%x:%x", &pci.domain, &pci.bus, &pci.device);
    snprintf(pci.busId, sizeof pci.busId, NVML_DEVICE_PCI_BUS_ID_FMT, NVML_DEVICE_PCI_BUS_ID_FMT_ARGS(&pci));
    snprintf(pci.busIdLegacy, sizeof pci.busIdLegacy, "%.15s", pci.busId + 4);
    return pci;
}

READING(PciInfo_v3, nvmlPciInfo_t, pci_of(gpu))
READING(Index, unsigned, index_of(gpu))
READING(MinorNumber, unsigned, number(gpu, "minor", index_of(gpu)))
READING(Architecture, nvmlDeviceArchitecture_t, NVML_DEVICE_ARCH_HOPPER)
READING(DisplayActive, nvmlEnableState_t, number(gpu, "display", NVML_FEATURE_DISABLED))
READING(C2cModeInfoV, nvmlC2cModeInfo_v1_t, (nvmlC2cModeInfo_v1_t){number(gpu, "c2c", 0)})

#define DRIVER_MODEL(name) Status name(Gpu gpu, nvmlDriverModel_t *now, nvmlDriverModel_t *next) { \
    if (!number(gpu, "wddm", 0)) return NVML_ERROR_NOT_SUPPORTED; \
    GIVE(gpu, now, *next = NVML_DRIVER_WDDM); }

/* The header renames the first version to the second, but the library has both. */
#undef nvmlDeviceGetDriverModel
DRIVER_MODEL(nvmlDeviceGetDriverModel)
DRIVER_MODEL(nvmlDeviceGetDriverModel_v2)

Status nvmlDeviceGetCudaComputeCapability(Gpu gpu, int *major, int *minor) {
    *minor = 0;
    GIVE(gpu, major, 9);
}

/* Readings */

static nvmlMemory_t memory_of(Gpu gpu) {
    unsigned long long total = number(gpu, "total_mib", 81559), used = number(gpu, "used_mib", 0) + RESERVED_MIB;
    return (nvmlMemory_t){.total = total * MIB, .used = used * MIB, .free = (total - used) * MIB};
}

READING(MemoryInfo, nvmlMemory_t, memory_of(gpu))

Status nvmlDeviceGetMemoryInfo_v2(Gpu gpu, nvmlMemory_v2_t *out) {
    nvmlMemory_t memory = memory_of(gpu);
    if (out->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    out->total = memory.total, out->free = memory.free, out->reserved = RESERVED_MIB * MIB;
    GIVE(gpu, &out->used, memory.used - out->reserved);
}

Status nvmlDeviceGetUtilizationRates(Gpu gpu, nvmlUtilization_t *out) {
    if (slot_of(gpu) >= 0 || number(gpu, "mig", 0)) return NVML_ERROR_NOT_SUPPORTED;
    GIVE(gpu, out, (nvmlUtilization_t){.gpu = number(gpu, "utilization", 0)});
}

Status nvmlDeviceGetTemperature(Gpu gpu, nvmlTemperatureSensors_t sensor, unsigned *out) {
    GIVE(gpu, out, number(gpu, "temperature", 31));
}

Status nvmlDeviceGetTemperatureV(Gpu gpu, nvmlTemperature_t *out) {
    GIVE(gpu, &out->temperature, number(gpu, "temperature", 31));
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

READING(PowerUsage, unsigned, number(gpu, "power_mw", 70000))
READING(TotalEnergyConsumption, unsigned long long,
        number(gpu, "energy_mj", seconds() * number(gpu, "power_mw", 70000)))

/* Processes */

/* pynvml first calls with an empty buffer to learn the count, and takes success to mean that there is no process.
 * The call must therefore fail with INSUFFICIENT_SIZE whenever the processes do not fit. */
static Status processes(Gpu gpu, const char *kind, unsigned *count, nvmlProcessInfo_t *out) {
    unsigned room = *count, pid;
    long long mib;
    const char *rest = text(gpu, kind, "");
    *count = 0;
    for (int length; sscanf(rest, "%u:%lld%n", &pid, &mib, &length) == 2; rest += length, ++*count)
        if (*count < room) out[*count] = (nvmlProcessInfo_t){pid, mib < 0 ? -1 : mib * MIB, -1, -1};
    return *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

#define PROCESSES(what, kind) Status nvmlDeviceGet##what(Gpu gpu, unsigned *count, nvmlProcessInfo_t *out) { \
    CHECK(gpu); return processes(gpu, kind, count, out); }

PROCESSES(ComputeRunningProcesses_v3, "compute")
PROCESSES(ComputeRunningProcesses_v2, "compute")
PROCESSES(GraphicsRunningProcesses_v3, "graphics")
PROCESSES(MPSComputeRunningProcesses_v3, "mps")

/* Health */

READING(ComputeMode, nvmlComputeMode_t, number(gpu, "compute_mode", NVML_COMPUTEMODE_DEFAULT))

Status nvmlDeviceGetFieldValues(Gpu gpu, int count, nvmlFieldValue_t *fields) {
    CHECK(gpu);
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        long long value = field->fieldId == NVML_FI_DEV_GET_GPU_RECOVERY_ACTION ? number(gpu, "recovery", 0) : -1;
        field->nvmlReturn = value < 0 ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
        field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
        field->value.uiVal = value;
    }
    return NVML_SUCCESS;
}

Status nvmlDeviceGetRemappedRows(Gpu gpu, unsigned *corrected, unsigned *uncorrected, unsigned *pending,
                                 unsigned *failed) {
    *corrected = *uncorrected = 0, *pending = number(gpu, "remap_pending", 0);
    GIVE(gpu, failed, number(gpu, "remap_failed", 0));
}

Status nvmlDeviceGetTotalEccErrors(Gpu gpu, nvmlMemoryErrorType_t type, nvmlEccCounterType_t counter,
                                   unsigned long long *out) {
    int harmless = type == NVML_MEMORY_ERROR_TYPE_CORRECTED || counter == NVML_AGGREGATE_ECC;
    GIVE(gpu, out, harmless ? 3 : number(gpu, "ecc", 0));
}

/* MIG */

READING(MaxMigDeviceCount, unsigned, MIG_SLOTS)
READING(GpuInstanceId, unsigned, number(gpu, "gpu_instance", 0))
READING(ComputeInstanceId, unsigned, number(gpu, "compute_instance", 0))

Status nvmlDeviceIsMigDeviceHandle(Gpu gpu, unsigned *out) { GIVE(gpu, out, slot_of(gpu) >= 0); }

Status nvmlDeviceGetMigMode(Gpu gpu, unsigned *current, unsigned *pending) {
    GIVE(gpu, current, *pending = number(gpu, "mig", NVML_DEVICE_MIG_DISABLE));
}

Status nvmlDeviceGetMigDeviceHandleByIndex(Gpu gpu, unsigned slot, Gpu *out) {
    if (!text(handle(index_of(gpu), slot), "gpu_instance", NULL)) return NVML_ERROR_NOT_FOUND;
    GIVE(gpu, out, handle(index_of(gpu), slot));
}

/* Links */

static int far_end(Gpu gpu, unsigned link) {
    const char *rest = text(gpu, "nvlinks", NULL);
    int end = SWITCH;
    for (int length; rest && link != -1U; rest += length, link--)
        if (sscanf(rest, "%d%n", &end, &length) != 1) return DOWN;
    return end;
}

Status nvmlDeviceGetNvLinkState(Gpu gpu, unsigned link, nvmlEnableState_t *out) {
    if (link >= LINKS) return NVML_ERROR_INVALID_ARGUMENT;
    GIVE(gpu, out, far_end(gpu, link) != DOWN);
}

Status nvmlDeviceGetNvLinkRemoteDeviceType(Gpu gpu, unsigned link, nvmlIntNvLinkDeviceType_t *out) {
    GIVE(gpu, out, far_end(gpu, link) == SWITCH ? NVML_NVLINK_DEVICE_TYPE_SWITCH : NVML_NVLINK_DEVICE_TYPE_GPU);
}

Status nvmlDeviceGetNvLinkRemotePciInfo(Gpu gpu, unsigned link, nvmlPciInfo_t *out) {
    if (far_end(gpu, link) < 0) return NVML_ERROR_NOT_SUPPORTED;
    GIVE(gpu, out, pci_of(handle(far_end(gpu, link), -1)));
}

Status nvmlDeviceGetTopologyCommonAncestor(Gpu a, Gpu b, nvmlGpuTopologyLevel_t *out) {
    char key[32];
    snprintf(key, sizeof key, "ancestor%d", index_of(b));
    GIVE(a, out, number(a, key, index_of(a) / 4 == index_of(b) / 4 ? NVML_TOPOLOGY_NODE : NVML_TOPOLOGY_SYSTEM));
}

/* hwlease does not call the functions below. The benchmarks need them to run nvitop, gpustat and
 * gpustack-runtime on this library. */

READING(EnforcedPowerLimit, unsigned, 700000)
READING(PowerManagementLimit, unsigned, 700000)
READING(PowerManagementDefaultLimit, unsigned, 700000)
READING(NumGpuCores, unsigned, 16896)
READING(DisplayMode, nvmlEnableState_t, NVML_FEATURE_DISABLED)
READING(PersistenceMode, nvmlEnableState_t, NVML_FEATURE_ENABLED)
READING(PerformanceState, nvmlPstates_t, NVML_PSTATE_0)

Status nvmlDeviceGetClockInfo(Gpu gpu, nvmlClockType_t clock, unsigned *out) { GIVE(gpu, out, 345); }
Status nvmlDeviceGetMaxClockInfo(Gpu gpu, nvmlClockType_t clock, unsigned *out) { GIVE(gpu, out, 1980); }
Status nvmlDeviceGetPcieThroughput(Gpu gpu, nvmlPcieUtilCounter_t way, unsigned *out) { GIVE(gpu, out, 0); }
Status nvmlDeviceGetFanSpeed(Gpu gpu, unsigned *out) { return NVML_ERROR_NOT_SUPPORTED; }
Status nvmlDeviceGetEncoderUtilization(Gpu gpu, unsigned *out, unsigned *us) { *us = 100000; GIVE(gpu, out, 0); }
Status nvmlDeviceGetDecoderUtilization(Gpu gpu, unsigned *out, unsigned *us) { *us = 100000; GIVE(gpu, out, 0); }

Status nvmlDeviceGetMemoryErrorCounter(Gpu gpu, nvmlMemoryErrorType_t type, nvmlEccCounterType_t counter,
                                       nvmlMemoryLocation_t where, unsigned long long *out) {
    return nvmlDeviceGetTotalEccErrors(gpu, type, counter, out);
}
