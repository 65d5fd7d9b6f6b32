/* A stand-in for libdcmi. Each call looks up its answer in the file that $DCMI_ANSWERS names:
 *     hbm:CARD:CHIP STATUS VALUE...
 * A call that has no line there returns "not supported". Compile with -DV2 for the interface of the 950, with
 * -DOLD to leave out the newer functions, or with -DNO_LOGICAL_IDS to leave out dcmi_get_device_logic_id. */
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define UNSUPPORTED (-8255)
#define BAD_ARGUMENT (-8001)

struct chip { char type[32], name[32], version[32]; unsigned cores; };
struct chip_v2 { char type[32], name[32], version[32]; unsigned cores; char npu_name[32]; };
struct hbm { unsigned long long size; unsigned freq; unsigned long long used; int temp; unsigned bandwidth; };
struct ddr {
    unsigned long long size, available;
    unsigned freq;
    unsigned long page_size, pages, free_pages;
    unsigned percent;
    char reserved[60];
};
struct pcie { unsigned vendor, subvendor, id, subid; int domain; unsigned bus, dev, func; char reserved[32]; };
struct process { int pid; unsigned long bytes; };

_Static_assert(sizeof(struct chip) == 100 && sizeof(struct chip_v2) == 132, "chip");
_Static_assert(sizeof(struct hbm) == 32 && offsetof(struct hbm, used) == 16, "hbm");
_Static_assert(sizeof(struct ddr) == 112 && offsetof(struct ddr, percent) == 48, "ddr");
_Static_assert(sizeof(struct pcie) == 64 && offsetof(struct pcie, domain) == 16, "pcie");
_Static_assert(sizeof(struct process) == 16 && offsetof(struct process, bytes) == 8, "process");

static char line[4096], *words[256];
static int count;

static int look_up(const char *what, int a, int b) {
    char key[64];
    int status = UNSUPPORTED;
    FILE *file = fopen(getenv("DCMI_ANSWERS"), "r");
    int length = snprintf(key, sizeof key, "%s:%d:%d ", what, a, b);
    while (fgets(line, sizeof line, file)) {
        if (strncmp(line, key, length)) continue;
        status = atoi(strtok(line + length, " \n"));
        for (count = 0; (words[count] = strtok(NULL, " \n")); count++) {}
        break;
    }
    fclose(file);
    return status;
}

#define ASK(what, a, b) do { int status = look_up(what, a, b); if (status) return status; } while (0)
#define VALUE(n) atoll(words[n])

static int read_int(const char *what, int a, int b, int *out) { ASK(what, a, b); *out = VALUE(0); return 0; }

static int list(int *n, int *ids, int room) {
    ASK("cards", 0, 0);
    if (room < count) return BAD_ARGUMENT;
    for (*n = 0; *n < count; ++*n) ids[*n] = VALUE(*n);
    return 0;
}

static int name(int c, int d, void *out, size_t size) {
    ASK("name", c, d);
    memset(out, 0, size);
    strcpy(((struct chip *)out)->type, "Ascend");
    strcpy(((struct chip *)out)->name, words[0]);
    return 0;
}

static int hbm(int c, int d, struct hbm *out) {
    ASK("hbm", c, d);
    *out = (struct hbm){VALUE(0), 1600, VALUE(1), 33, 5};
    return 0;
}

static int pcie(int c, int d, struct pcie *out) {
    ASK("pcie", c, d);
    *out = (struct pcie){0x19e5, 0x200, 0xd802, 0x100, 0, VALUE(0), 0, 0, ""};
    return 0;
}

static int die(int c, int d, unsigned out[5]) {
    ASK("die", c, d);
    for (int n = 0; n < 5; n++) out[n] = VALUE(n);
    return 0;
}

static int processes(int c, int d, struct process *out, int *n) {
    ASK("processes", c, d);
    for (*n = 0; *n < count / 2; ++*n) out[*n] = (struct process){VALUE(2 * *n), VALUE(2 * *n + 1)};
    return 0;
}

static int version(char *out, unsigned room) { ASK("version", 0, 0); strncpy(out, words[0], room); return 0; }

#ifdef V2
int dcmiv2_get_driver_version(char *out, unsigned room) { return version(out, room); }
int dcmi_init(void) { return UNSUPPORTED; }
int dcmiv2_init(void) { return look_up("init", 0, 0); }
int dcmiv2_get_device_list(int *ids, int *n, int room) { return list(n, ids, room); }
int dcmiv2_get_device_chip_info(int d, struct chip_v2 *out) { return name(d, 0, out, sizeof *out); }
int dcmiv2_get_device_hbm_info(int d, struct hbm *out) { return hbm(d, 0, out); }
int dcmiv2_get_device_pcie_info(int d, struct pcie *out) { return pcie(d, 0, out); }
int dcmiv2_get_device_die_id(int d, int kind, unsigned *out) { return kind == 2 ? die(d, 0, out) : UNSUPPORTED; }
int dcmiv2_get_device_proc_mem_info(int d, struct process *out, int *n) { return processes(d, 0, out, n); }
int dcmiv2_get_device_power_info(int d, int *out) { return read_int("power", d, 0, out); }
int dcmiv2_get_device_temperature(int d, int *out) { return read_int("temperature", d, 0, out); }
int dcmiv2_get_device_health(int d, int *out) { return read_int("health", d, 0, out); }
int dcmiv2_get_topo_info_by_device_id(int a, int b, int *out) { return read_int("link", 10 * a, 10 * b, out); }
int dcmiv2_get_device_utilization_rate(int d, int kind, int *out) {
    return kind == 13 ? read_int("load", d, 0, out) : BAD_ARGUMENT;
}
#else
int dcmi_get_driver_version(char *out, unsigned room) { return version(out, room); }
int dcmi_init(void) { return look_up("init", 0, 0); }
int dcmi_get_card_list(int *n, int *ids, int room) { return list(n, ids, room); }
int dcmi_get_device_num_in_card(int c, int *out) { return read_int("chips", c, 0, out); }
int dcmi_get_device_type(int c, int d, int *out) { return read_int("type", c, d, out); }
int dcmi_get_device_phyid_from_logicid(unsigned id, int *out) { return read_int("physical", id, 0, out); }
int dcmi_get_device_chip_info(int c, int d, struct chip *out) { return name(c, d, out, sizeof *out); }
int dcmi_get_device_hbm_info(int c, int d, struct hbm *out) { return hbm(c, d, out); }
int dcmi_get_device_pcie_info_v2(int c, int d, struct pcie *out) { return pcie(c, d, out); }
int dcmi_get_device_power_info(int c, int d, int *out) { return read_int("power", c, d, out); }
int dcmi_mcu_get_power_info(int c, int *out) { return read_int("mcu", c, 0, out); }
int dcmi_get_device_temperature(int c, int d, int *out) { return read_int("temperature", c, d, out); }
int dcmi_get_device_health(int c, int d, int *out) { return read_int("health", c, d, out); }
int dcmi_get_device_utilization_rate(int c, int d, int kind, int *out) {
    return kind == 2 ? read_int("load", c, d, out) : BAD_ARGUMENT;
}
int dcmi_get_device_memory_info_v3(int c, int d, struct ddr *out) {
    ASK("ddr", c, d);
    *out = (struct ddr){VALUE(0), VALUE(1), 2666, 2048, 15, 15, 9, ""};
    return 0;
}
#ifndef NO_LOGICAL_IDS
int dcmi_get_device_logic_id(int *out, int c, int d) { return read_int("logical", c, d, out); }
#endif
#ifndef OLD
int dcmi_get_device_chip_info_v2(int c, int d, struct chip_v2 *out) { return name(c, d, out, sizeof *out); }
int dcmi_get_device_die_v2(int c, int d, int kind, unsigned *out) { return kind == 1 ? die(c, d, out) : BAD_ARGUMENT; }
int dcmi_get_device_resource_info(int c, int d, struct process *out, int *n) { return processes(c, d, out, n); }
int dcmi_get_topo_info_by_device_id(int c, int d, int c2, int d2, int *out) {
    return read_int("link", 10 * c + d, 10 * c2 + d2, out);
}
#endif
#endif
