/* A stand-in for libmtml. Each call looks up its answer in the file that $MTML_ANSWERS names:
 *     power:CARD:0 STATUS VALUE
 * A call that has no line there returns "not supported". Compile with -DOLD to leave out the newer functions. */
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BAD_ARGUMENT = 3, NOT_SUPPORTED = 4, TOO_SMALL = 6 };

struct pci {
    char sbdf[32];
    unsigned segment, bus, device, id, subsystem, bus_width;
    float top_speed, speed;
    unsigned top_width, width, top_generation, generation;
    int reserved[6];
};
struct link_spec { unsigned version, bandwidth, links, reserved[4]; };

_Static_assert(sizeof(struct pci) == 104 && offsetof(struct pci, bus_width) == 52, "pci");
_Static_assert(sizeof(struct link_spec) == 28, "link_spec");

/* Each kind of handle points into its own array, so that a call given the wrong kind, such as a card's handle
 * in place of a memory handle, returns BAD_ARGUMENT. */
enum { MAX_CARDS = 16 };
static char library, cards[MAX_CARDS], memories[MAX_CARDS], gpus[MAX_CARDS];
static char answer[256];

static int card_of(const char *kind, const char *handle) {
    return handle >= kind && handle < kind + MAX_CARDS ? handle - kind : -1;
}

static int look_up(const char *what, int card, int detail) {
    if (card < 0) return BAD_ARGUMENT;
    char key[64], line[256];
    int status = NOT_SUPPORTED, length = snprintf(key, sizeof key, "%s:%d:%d ", what, card, detail);
    FILE *file = fopen(getenv("MTML_ANSWERS"), "r");
    while (fgets(line, sizeof line, file))
        if (!strncmp(line, key, length)) sscanf(line + length, "%d %255[^\n]", &status, answer);
    fclose(file);
    return status;
}

#define GIVE(what, card, detail, value) \
    int status = look_up(what, card, detail); \
    if (!status) *out = (value); \
    return status
#define NUMBER(what, kind, handle) GIVE(what, card_of(kind, handle), 0, atoll(answer))

static int text(const char *what, void *card, char *out, unsigned room) {
    int status = look_up(what, card_of(cards, card), 0);
    if (!status && strlen(answer) >= room) return TOO_SMALL;
    if (!status) strcpy(out, answer);
    return status;
}

const char *mtmlErrorString(int status) { return status == 1 ? "driver not loaded" : "driver failure"; }
int mtmlLibraryInit(void **out) { GIVE("init", 0, 0, &library); }
int mtmlLibraryCountDevice(void *lib, unsigned *out) { NUMBER("count", &library, lib); }
int mtmlLibraryInitDeviceByIndex(void *lib, unsigned n, void **out) { GIVE("open", n, 0, cards + n); }
int mtmlDeviceInitMemory(void *card, void **out) { GIVE("memory", card_of(cards, card), 0, memories + card_of(cards, card)); }
int mtmlDeviceInitGpu(void *card, void **out) { GIVE("gpu", card_of(cards, card), 0, gpus + card_of(cards, card)); }
int mtmlDeviceGetName(void *card, char *out, unsigned room) { return text("name", card, out, room); }
int mtmlDeviceGetUUID(void *card, char *out, unsigned room) { return text("uuid", card, out, room); }
int mtmlDeviceGetPowerUsage(void *card, unsigned *out) { NUMBER("power", cards, card); }
int mtmlMemoryGetTotal(void *memory, unsigned long long *out) { NUMBER("total", memories, memory); }
int mtmlMemoryGetUsed(void *memory, unsigned long long *out) { NUMBER("used", memories, memory); }
int mtmlGpuGetUtilization(void *gpu, unsigned *out) { NUMBER("load", gpus, gpu); }
int mtmlGpuGetTemperature(void *gpu, int *out) { NUMBER("temperature", gpus, gpu); }
int mtmlDeviceGetTopologyLevel(void *a, void *b, int *out) { GIVE("level", card_of(cards, a), card_of(cards, b), atoi(answer)); }

int mtmlDeviceGetPciInfo(void *card, struct pci *out) {
    memset(out, 0, sizeof *out);
    return text("pci", card, out->sbdf, sizeof out->sbdf);
}

#ifndef OLD
int mtmlLibraryInitSystem(void *lib, void **out) { GIVE("init", 0, 0, cards); }
int mtmlSystemGetDriverVersion(void *system, char *out, unsigned room) { return text("driver", system, out, room); }
int mtmlDeviceGetGpuPath(void *card, char *out, unsigned room) { return text("node", card, out, room); }
int mtmlDeviceGetRenderPath(void *card, char *out, unsigned room) { return text("render", card, out, room); }
int mtmlDeviceGetMemoryAffinityWithinNode(void *card, unsigned words, unsigned long *out) { NUMBER("nodes", cards, card); }
int mtmlDeviceGetMtLinkState(void *card, unsigned link, int *out) { GIVE("state", card_of(cards, card), link, atoi(answer)); }
int mtmlDeviceGetMtLinkRemoteDevice(void *card, unsigned link, void **out) {
    GIVE("peer", card_of(cards, card), link, cards + atoi(answer));
}
int mtmlDeviceGetMtLinkSpec(void *card, struct link_spec *out) {
    GIVE("links", card_of(cards, card), 0, ((struct link_spec){1, 56, atoi(answer), {0}}));
}
int mtmlMemoryGetEccErrorCounter(void *memory, int type, int counter, int place, unsigned long long *out) {
    if (type != 1 || counter != 0 || place != 1) return BAD_ARGUMENT;
    NUMBER("ecc", memories, memory);
}
#endif
