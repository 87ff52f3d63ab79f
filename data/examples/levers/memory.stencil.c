/* Heat spreading over a square plate, with two memory strategies that give the same numbers.
 *
 *   cc -O2 -o stencil stencil.c && ./stencil [SIZE [STEPS [--resume]]]
 *
 * Before each step it reads the file that PULSEPLAN_VARIANT_FILE names:
 *   prefetch   sweeps down the columns, asking for rows some strides ahead
 *   blocked    sweeps tile by tile, so that each stays in the cache
 * Any other word, or no file, sweeps down the columns without help.
 *
 * It prints its progress, and appends it to the file that PULSEPLAN_PROGRESS_FILE names.
 * On SIGUSR1 it writes stencil.checkpoint and exits, and --resume goes on from there.
 */
#define _POSIX_C_SOURCE 200809L
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TILE = 64, ROWS_AHEAD = 16 };
static const char CHECKPOINT[] = "stencil.checkpoint", DRAFT[] = "stencil.checkpoint.new";
static volatile sig_atomic_t must_stop;

static void ask_to_stop(int number) { must_stop = number; }

static void fail(const char *what) {
    fprintf(stderr, "stencil: %s\n", what);
    exit(1);
}

static inline void update(const double *old, double *next, long size, long at) {
    next[at] = 0.25 * (old[at - 1] + old[at + 1] + old[at - size] + old[at + size]);
}

static void sweep_columns(const double *old, double *next, long size, int prefetches) {
    for (long column = 1; column < size - 1; column++)
        for (long row = 1; row < size - 1; row++) {
            if (prefetches && row + ROWS_AHEAD < size) {
                __builtin_prefetch(&old[(row + ROWS_AHEAD) * size + column + 1], 0);
                __builtin_prefetch(&next[(row + ROWS_AHEAD) * size + column], 1);
            }
            update(old, next, size, row * size + column);
        }
}

static void sweep_tiles(const double *old, double *next, long size) {
    for (long top = 1; top < size - 1; top += TILE)
        for (long left = 1; left < size - 1; left += TILE)
            for (long row = top; row < top + TILE && row < size - 1; row++)
                for (long column = left; column < left + TILE && column < size - 1; column++)
                    update(old, next, size, row * size + column);
}

static void read_variant(char variant[64]) {
    const char *path = getenv("PULSEPLAN_VARIANT_FILE");
    FILE *file = path ? fopen(path, "r") : NULL;
    if (!file || fscanf(file, "%63s", variant) != 1) strcpy(variant, "default");
    if (file) fclose(file);
}

static void report_progress(long step, long steps) {
    const char *path = getenv("PULSEPLAN_PROGRESS_FILE");
    FILE *file = path ? fopen(path, "a") : NULL;
    if (file) fprintf(file, "%ld/%ld\n", step, steps), fclose(file);
}

static void save(const double *plate, long size, long step) {
    long header[2] = {size, step};
    FILE *file = fopen(DRAFT, "wb");
    if (!file || fwrite(header, sizeof header, 1, file) != 1 || fwrite(plate, sizeof *plate * size * size, 1, file) != 1 ||
        fclose(file) || rename(DRAFT, CHECKPOINT))
        fail("the checkpoint could not be written");
}

static long restore(double *plate, long size) {
    long header[2];
    FILE *file = fopen(CHECKPOINT, "rb");
    if (!file || fread(header, sizeof header, 1, file) != 1 || header[0] != size ||
        fread(plate, sizeof *plate * size * size, 1, file) != 1)
        fail("there is no checkpoint of this size");
    fclose(file);
    return header[1];
}

int main(int count, char **arguments) {
    struct sigaction action = {.sa_handler = ask_to_stop, .sa_flags = SA_RESTART};
    sigaction(SIGUSR1, &action, NULL);
    long size = count > 1 ? atol(arguments[1]) : 2000, steps = count > 2 ? atol(arguments[2]) : 1000;
    if (size < 3 || size > 100000 || steps < 1) fail("give a size from 3 to 100000, and at least one step");
    double *old = calloc(size * size, sizeof *old), *next = calloc(size * size, sizeof *next);
    if (!old || !next) fail("there is not enough memory");
    for (long column = 0; column < size; column++) old[column] = next[column] = 100; /* the top edge is hot */

    char variant[64], before[64] = "";
    for (long step = count > 3 && !strcmp(arguments[3], "--resume") ? restore(old, size) : 0; step < steps; step++) {
        if (must_stop) {
            save(old, size, step);
            printf("checkpoint at step %ld of %ld\n", step, steps);
            return 0;
        }
        read_variant(variant);
        if (strcmp(variant, before) || step % (steps / 100 + 1) == 0) {
            printf("step %ld of %ld, %s\n", step, steps, strcpy(before, variant));
            fflush(stdout);
            report_progress(step, steps);
        }
        if (!strcmp(variant, "blocked")) sweep_tiles(old, next, size);
        else sweep_columns(old, next, size, !strcmp(variant, "prefetch"));
        double *done = next;
        next = old, old = done;
    }
    double heat = 0;
    for (long at = 0; at < size * size; at++) heat += old[at];
    printf("done, heat %.17g\n", heat);
    return 0;
}
