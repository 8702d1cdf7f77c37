/* The two ends of the benchmark of bridges, as one Taskbus module.
 *
 * `give` writes numbered packets as fast as it can, with the time at which it began. `check` reads
 * them, and says on stderr how many seconds after that it had the last.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static struct {
    uint32_t magic, subject, path, length;
    int64_t number, began;
    char rest[1 << 16];
} packet, expected;

static long option(char **argv, const char *prefix) {
    for (; *argv; argv++)
        if (strncmp(*argv, prefix, strlen(prefix)) == 0) return atol(*argv + strlen(prefix));
    return 0;
}

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int main(int argc, char **argv) {
    long count = option(argv, "--count="), size = option(argv, "--size="), out = option(argv, "--out=");
    if (argc < 3) return 0;
    for (size_t i = 0; i < sizeof expected.rest; i++) expected.rest[i] = (char)(i * i >> 3);
    expected.magic = 0x697E5A3C, expected.subject = out, expected.length = size;
    expected.began = now();
    for (; expected.number < count; expected.number++) {
        if (out) {
            fwrite(&expected, 16 + size, 1, stdout);
            fflush(stdout);
        } else if (fread(&packet, 16 + size, 1, stdin) != 1 || packet.length != size ||
                   packet.number != expected.number || memcmp(packet.rest, expected.rest, size - 16)) {
            return 1;
        }
    }
    if (!out) fprintf(stderr, "%f\n", (now() - packet.began) / 1e9);
    return 0;
}
