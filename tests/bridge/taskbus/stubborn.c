/* An echo with the ways of Taskbus's C++ templates. Compile it with -DQUIT='"…"'.
 *
 * It has no descriptor, passes on control text as data, writes on subject 0 if its output is not
 * given, exits with 0 on a large packet, and repeats its last packet for ever at end of file.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char payload[65536 + 1];

int main(int argc, char **argv) {
    int32_t out = 0, header[4] = {0};
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--information") == 0) return 0;
        if (strncmp(argv[i], "--", 2) != 0 || argv[i][2] == '-') return 9;
        if (strncmp(argv[i], "--out=", 6) == 0) out = atoi(argv[i] + 6);
    }
    for (;;) {
        if (fread(header, sizeof header, 1, stdin) == 1) {
            if (header[3] > 65536) return 0;
            memset(payload, 'x', sizeof payload - 1);
            if (fread(payload, 1, header[3], stdin) != (size_t)header[3]) return 8;
            if (header[1] <= 0 && strstr(payload, QUIT)) return 0;
        } else if (!header[0]) {
            return 0;
        }
        header[1] = out;
        fwrite(header, sizeof header, 1, stdout);
        fwrite(payload, 1, header[3], stdout);
        fflush(stdout);
    }
}
