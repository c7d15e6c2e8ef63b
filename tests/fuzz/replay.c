/* Runs a target on the files that it is given, with no libFuzzer. */

#include "base/file.h"
#include "targets.h"

int main(int argc, char **argv) {
        for (int i = 1; i < argc; i++) {
                _cleanup_(arena_freep) Arena *arena = arena_new();
                Bytes input;

                if (file_read(arena, argv[i], 128 * MEBIBYTE, &input) < 0)
                        return EXIT_FAILURE;
                LLVMFuzzerTestOneInput((const uint8_t *) input.data, input.size);
        }
        return argc > 1 ? EXIT_SUCCESS : EXIT_FAILURE;
}
