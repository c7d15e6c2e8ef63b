#include "host/proof/gpu-setup.h"
#include "base/log.h"
#include "base/paths.h"
#include "base/process.h"
#include "host/bridge/kept.h"
#include "host/proof/prove.h"

#define MIG_TIMEOUT (5 * USEC_PER_MINUTE)
/* The text goes on the Node. The journal has all of them. */
#define NAMED_MAX 8

static const char *checkpoint_path(Arena *arena) {
        return arena_printf(arena, "%s/mig-checkpoint.json", state_directory());
}

/* A checkpoint has the instances' placements, which their UUIDs are made from. */
static int run_mig_parted(Arena *arena, const char *verb, const char *variable, Error *error) {
        const Command command = {
                .argv = ARGV("nvidia-mig-parted", verb, "--checkpoint-file", checkpoint_path(arena)),
                .environment = ARGV(("PATH=" SYSTEM_PATH), variable),
                .timeout = MIG_TIMEOUT,
        };

        return program_ask(arena, command, &(Exit){}, error);
}

static int save_mig_layout(Arena *arena, const char *library_path, Error *error) {
        const char *path = checkpoint_path(arena);
        Bytes text;

        int r = run_mig_parted(arena, "checkpoint", library_path, error);
        if (r < 0)
                return r;

        /* It does not sync the file, and a reboot may follow. */
        r = file_read(arena, path, MEBIBYTE, &text);
        if (r < 0)
                return fail(error, r, "cannot read %s: %s", path, describe_errno(r));

        r = file_replace(path, text.data, 0600);
        if (r < 0)
                return fail(error, r, "cannot write %s: %s", path, describe_errno(r));
        return 0;
}

int gpu_setup_read(Arena *arena, const DriverFacts *driver, bool with_mig, GpuSetup *ret, Error *error) {
        const char *library_path = arena_printf(arena, "LD_LIBRARY_PATH=%s/lib", kept_folder(arena, driver->loaded));
        GpuSetup setup = child_read_settings(arena, driver, library_path);

        if (with_mig) {
                int r = save_mig_layout(arena, library_path, error);
                if (r < 0)
                        return r;

                setup.has_mig_layout = true;
        }

        *ret = setup;
        return 0;
}

static Strings restore_settings(Arena *arena, const DriverFacts *driver, const GpuSetup *setup) {
        GpuSetup unset = child_write_settings(arena, driver, setup);
        Strings sentences = {};

        if (unset.failure)
                unset.settings = setup->settings;

        FOREACH(setting, unset.settings)
                APPEND(arena, sentences,
                       arena_printf(arena, "Could not set %s again: %s.", gpu_setting_describe(arena, setting),
                                    or_else(setting->failure, unset.failure)));
        return sentences;
}

const char *gpu_setup_restore(Arena *arena, const DriverFacts *driver, const GpuSetup *setup) {
        Strings sentences = {};
        Error error;

        if (setup->has_mig_layout && run_mig_parted(arena, "restore", NULL, &error) < 0)
                APPEND(arena, sentences,
                       arena_printf(arena, "Could not restore the MIG layout from %s: %s.", checkpoint_path(arena),
                                    error.message));

        if (setup->settings.n > 0)
                strings_extend(arena, &sentences, restore_settings(arena, driver, setup));

        FOREACH(sentence, sentences)
                log_warning("%s", *sentence);

        if (sentences.n == 0)
                return NULL;
        if (sentences.n <= NAMED_MAX)
                return strings_join(arena, sentences, " ");

        return arena_printf(arena, "%s For the other %zu, see: `journalctl -u gpu-lockstep-settings`.",
                            strings_join(arena, (Strings){ sentences.items, NAMED_MAX }, " "), sentences.n - NAMED_MAX);
}
