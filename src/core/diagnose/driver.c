#include "core/diagnose/driver.h"

#define VERSION_MAX 64

DEFINE_NAMES(answer_names, "unknown", "no", "yes");

bool version_is_valid(const char *text) {
        /* Three digits first: libnvidia-container.so.1.17.8 is no part of the driver. */
        return text && strlen(text) <= VERSION_MAX && text[strspn(text, "0123456789.")] == '\0' &&
               matches(text, "[1-9][0-9][0-9]*.*[0-9]") && strcspn(text, ".") >= 3 && !matches(text, "*..* *.*.*.*");
}

const char *library_name_version(const char *name) {
        if (!matches(name, "libcuda.so.* libcudadebugger.so.* libnvidia-*.so.* libnvcuvid.so.* libnvoptix.so.* "
                           "lib*_nvidia.so.*"))
                return NULL;

        const char *version = strstr(name, ".so.") + strlen(".so.");
        return version_is_valid(version) ? version : NULL;
}

const char *driver_library_version(const DriverFacts *driver) {
        return driver->libraries.n > 0 ? driver->libraries.items[0].version : NULL;
}

const char *driver_incoming_version(const DriverFacts *driver) {
        const char *libraries = driver_library_version(driver);

        return streq(libraries, driver->loaded) ? NULL : libraries;
}

bool gpu_is_passed_through(const Gpu *gpu) {
        return matches(gpu->driver, "vfio-pci *_vfio_pci pci-stub");
}

uint64_t driver_working_gpus(const DriverFacts *driver) {
        uint64_t bound = 0, excluded = 0;

        FOREACH(gpu, driver->gpus)
                if (streq(gpu->driver, "nvidia") && !gpu->dead) {
                        bound++;
                        excluded += gpu->excluded;
                }
        return driver->smi.path ? driver->smi.gpus + excluded : bound;
}

const char *version_find(Arena *arena, const char *text) {
        Strings words = text_split(arena, text, WHITESPACE ":-+~");

        FOREACH(word, words)
                if (version_is_valid(*word))
                        return *word;
        return NULL;
}
