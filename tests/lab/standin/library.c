/* SPDX-License-Identifier: Apache-2.0 */
/* What the stand-ins for NVML and libcuda share. */
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "library.h"

const char *library_version(void) {
        return DRIVER_VERSION;
}

int lab_open_device(void) {
        char loaded[32] = "";

        int fd = open(LAB_DEVICE, O_RDWR);
        if (fd < 0 || read(fd, loaded, sizeof loaded - 1) <= 0)
                return LAB_NO_DRIVER;
        return strcmp(loaded, DRIVER_VERSION) == 0 ? fd : LAB_MISMATCH;
}

bool lab_says(const char *uuid, const char *trait) {
        char version[32], gpu[32], word[32];
        bool found = false;

        FILE *file = fopen(LAB_TRAITS, "re");
        if (!file)
                return false;

        while (!found && fscanf(file, "%31s %31s %31s", version, gpu, word) == 3)
                found = fnmatch(version, DRIVER_VERSION, 0) == 0 && fnmatch(gpu, uuid, 0) == 0 &&
                        strcmp(word, trait) == 0;
        fclose(file);
        return found;
}
