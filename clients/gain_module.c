/* A Taskbus module that scales int16 samples, for little-endian machines.
 *
 *   cc -O2 -o gain clients/gain_module.c
 *   rbnb bridge module ./gain --set gain=0.5 --in loud=lab/mic --out soft=quiet/mic:int16@48000
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC 0x697E5A3Cu
#define CONTROL 0xFFFFFFFFu
#define MAX_PAYLOAD (64u << 20)

struct header {
    uint32_t magic, subject, path, length;
};

static const char DESCRIPTOR[] =
    "{\"gain\": {\"name\": \"gain\","
    " \"parameters\": {\"gain\": {\"type\": \"double\", \"default\": 1, \"tooltip\": \"factor\"}},"
    " \"input_subjects\": {\"loud\": {\"type\": \"int16\", \"tooltip\": \"samples\"}},"
    " \"output_subjects\": {\"soft\": {\"type\": \"int16\", \"tooltip\": \"scaled\"}}}}";

static const char *option(char **argv, const char *prefix, const char *otherwise) {
    for (; *argv; argv++)
        if (strncmp(*argv, prefix, strlen(prefix)) == 0) return *argv + strlen(prefix);
    return otherwise;
}

static int fail(const char *why) {
    fprintf(stderr, "%s\n", why);
    return 1;
}

static void scale(int16_t *samples, size_t count, double gain) {
    for (size_t i = 0; i < count; i++) {
        double value = samples[i] * gain;
        samples[i] = value > INT16_MAX ? INT16_MAX : value < INT16_MIN ? INT16_MIN : (int16_t)value;
    }
}

int main(int argc, char **argv) {
    if (argc < 2 || option(argv, "--information", NULL)) return puts(DESCRIPTOR) < 0;

    double gain = atof(option(argv, "--gain=", "1"));
    uint32_t loud = (uint32_t)atol(option(argv, "--loud=", "0"));
    uint32_t soft = (uint32_t)atol(option(argv, "--soft=", "0"));
    char *payload = malloc(MAX_PAYLOAD + 1); /* pages that no packet reaches cost nothing */
    if (!payload) return fail("out of memory");

    struct header header;
    while (fread(&header, sizeof header, 1, stdin) == 1) {
        if (header.magic != MAGIC || header.length > MAX_PAYLOAD) return fail("that is no packet");
        if (fread(payload, 1, header.length, stdin) != header.length) return fail("it is cut short");
        if (header.subject == CONTROL) {
            payload[header.length] = '\0';
            if (strstr(payload, "function=quit;")) break;
        } else if (header.subject == loud && soft) {
            scale((int16_t *)payload, header.length / sizeof(int16_t), gain);
            header.subject = soft; /* the path stays */
            fwrite(&header, sizeof header, 1, stdout);
            fwrite(payload, 1, header.length, stdout);
            fflush(stdout);
        }
    }
    free(payload);
    return 0;
}
