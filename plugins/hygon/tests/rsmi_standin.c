/* A stand-in for Hygon's librocm_smi64. Compiling with -DMINIMAL omits the functions that an old release
 * might lack. */
#define NOT_SUPPORTED 2
#define TOO_SMALL 11
#include "stand_in.h"

typedef struct { uint32_t pid, pasid; uint64_t vram, sdma; uint32_t compute_units; } process;
_Static_assert(sizeof(process) == 32, "process");

int rsmi_init(uint64_t flags) { return ask("init %lu", flags); }
int rsmi_num_monitor_devices(uint32_t *count) { GIVE(count, "count"); }
int rsmi_dev_vendor_id_get(uint32_t i, uint16_t *id) { GIVE(id, "vendor %u", i); }
int rsmi_dev_id_get(uint32_t i, uint16_t *id) { GIVE(id, "model %u", i); }
int rsmi_dev_pci_id_get(uint32_t i, uint64_t *bits) { GIVE(bits, "pci %u", i); }
int rsmi_dev_memory_total_get(uint32_t i, int pool, uint64_t *bytes) { GIVE(bytes, "total %u %d", i, pool); }

#ifndef MINIMAL
int rsmi_dev_memory_usage_get(uint32_t i, int pool, uint64_t *bytes) { GIVE(bytes, "used %u %d", i, pool); }
int rsmi_dev_unique_id_get(uint32_t i, uint64_t *id) { GIVE(id, "unique %u", i); }
int rsmi_dev_busy_percent_get(uint32_t i, uint32_t *percent) { GIVE(percent, "busy %u", i); }
int rsmi_dev_power_ave_get(uint32_t i, uint32_t sensor, uint64_t *uw) { GIVE(uw, "power %u %u", i, sensor); }

int rsmi_dev_power_get(uint32_t i, uint64_t *uw, int *kind) { *kind = 1; GIVE(uw, "present power %u", i); }
int rsmi_dev_target_graphics_version_get(uint32_t i, uint64_t *version) { GIVE(version, "gfx %u", i); }
int rsmi_compute_process_info_by_pid_get(uint32_t pid, process *out) { GIVE(&out->vram, "size %u", pid); }

int rsmi_compute_process_info_by_device_get(uint32_t pid, uint32_t i, process *out) {
    GIVE(&out->vram, "size %u %u", pid, i);
}

int rsmi_dev_temp_metric_get(uint32_t i, uint32_t sensor, int metric, int64_t *millidegrees) {
    GIVE(millidegrees, "temp %u %u %d", i, sensor, metric);
}

int rsmi_dev_name_get(uint32_t i, char *name, size_t size) {
    ASK("name %u", i);
    strncpy(name, answer, size);
    return 0;
}

int rsmi_dev_energy_count_get(uint32_t i, uint64_t *count, float *step_uj, uint64_t *ns) {
    *step_uj = 15.25;
    *ns = 1;
    GIVE(count, "energy %u", i);
}

int rsmi_topo_get_link_type(uint32_t i, uint32_t j, uint64_t *hops, int *type) {
    *hops = 7;
    GIVE(type, "link %u %u", i, j);
}

int rsmi_compute_process_info_get(process *out, uint32_t *count) {
    uint32_t n = 0;
    ASK("processes");
    EACH_WORD(word) {
        if (n == *count) return TOO_SMALL;
        out[n] = (process){.pasid = 32768, .sdma = 9, .compute_units = 9};
        out[n].pid = atoi(word);
        n++;
    }
    *count = n;
    return 0;
}

int rsmi_compute_process_gpus_get(uint32_t pid, uint32_t *indices, uint32_t *count) {
    uint32_t n = 0;
    ASK("cards %u", pid);
    EACH_WORD(word) {
        if (n == *count) return TOO_SMALL;
        indices[n++] = atoi(word);
    }
    *count = n;
    return 0;
}
#endif
