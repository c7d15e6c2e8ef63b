#include <stdio.h>

#include "ctl/ctl.h"
#include "ctl/output.h"
#include "ctl/schemas.h"
#include "host/observe.h"
#include "host/proof/prove.h"
#include "store/status.h"

/* Why trying would do harm or tell nothing, or NULL. */
static const char *find_blocker(const Invocation *in, const DriverFacts *driver) {
        if (driver->transaction.sign)
                return arena_printf(in->arena, "packages are being changed (%s)", driver->transaction.sign);
        if (driver_awaits_persistenced(driver))
                return "nvidia-persistenced has to be the first to open a confidential GPU, and does not run";

        if (driver->platform == PLATFORM_HOST && !driver->loaded && root_exists(&in->root, "/dev/nvidiactl"))
                return "the module is not loaded, and opening its device would load it";
        return NULL;
}

static size_t count(Proof proof, ProofResult result) {
        size_t n = 0;

        FOREACH(gpu, proof)
                if (gpu->result == result)
                        n++;
        return n;
}

static VerifyOutput conclude(Arena *arena, Proof proof) {
        size_t passed = count(proof, PROOF_PASSED);

        if (proof_found_no_context(proof))
                return (VerifyOutput){ VERIFY_FAILED, "CUDA cannot start on any GPU that was tried. " PROOF_ADVICE,
                                       .gpus = proof };

        FOREACH(gpu, proof)
                if (proof_counts_against_driver(gpu, (Baseline){}))
                        return (VerifyOutput){ VERIFY_FAILED, "CUDA does not work.", .gpus = proof };

        if (count(proof, PROOF_ERROR) > 0)
                return (VerifyOutput){ VERIFY_UNKNOWN, "CUDA gave an error that need not be the driver's.",
                                       .gpus = proof };
        if (passed == proof.n)
                return (VerifyOutput){ VERIFY_PASSED, "CUDA works on every GPU.", .gpus = proof };

        const char *message = "CUDA was not tried on any GPU.";
        if (passed > 0)
                message = arena_printf(arena, "CUDA works on the %zu of %zu GPUs that were tried.", passed, proof.n);
        if (count(proof, PROOF_BUSY) > 0)
                message = arena_printf(arena, "%s To try those in use too, add --busy.", message);
        return (VerifyOutput){ passed > 0 ? VERIFY_PASSED : VERIFY_UNKNOWN, message, .gpus = proof };
}

static VerifyOutput verify(const Invocation *in) {
        DriverFacts driver = observe_driver_files(&in->root);
        Diagnosis diagnosis = diagnose(in->arena, &driver);
        VerifyOutput output = { .result = VERIFY_UNKNOWN };

        const char *blocker = find_blocker(in, &driver);
        if (blocker)
                output.message = arena_printf(in->arena, "CUDA was not tried: %s.", blocker);
        else
                output = conclude(in->arena, prove(in->arena, &driver, in->busy));

        /* The diagnosis settles an unknown result, and explains a failure. */
        if (output.result != VERIFY_PASSED && verdict_is_failing(diagnosis.verdict)) {
                output.result = VERIFY_FAILED;
                findings_adapt(in->arena, &diagnosis, story_load(&in->root).repair_command);
                output.cause = diagnosis_explain_errors(in->arena, &diagnosis);
        }
        return output;
}

static void print_verification(Arena *arena, const VerifyOutput *output) {
        static const Colour colours[] = {
                [VERIFY_PASSED] = COLOUR_GOOD,
                [VERIFY_FAILED] = COLOUR_BAD,
                [VERIFY_UNKNOWN] = COLOUR_WARNING,
        };
        Table table = { .arena = arena };

        print_field("Result", colours[output->result], name_of(&verify_result_names, output->result));
        print_field(NULL, COLOUR_NONE, output->message);
        print_field("Cause", COLOUR_NONE, output->cause);
        if (output->gpus.n == 0)
                return;

        ADD_ROW(&table, "GPU", "RESULT", "DETAIL");
        FOREACH(gpu, output->gpus) {
                ADD_ROW(&table, gpu->uuid, name_of(&proof_result_names, gpu->result), gpu->detail);
                FOREACH(warning, gpu->warnings)
                        ADD_ROW(&table, gpu->uuid, "warning", *warning);
        }

        putchar('\n');
        print_table(&table);
}

int command_verify(const Invocation *in) {
        VerifyOutput output = verify(in);

        if (in->json)
                print_encoded(&verify_output_schema, &output);
        else
                print_verification(in->arena, &output);

        if (output.result == VERIFY_UNKNOWN)
                return EXIT_UNKNOWN;
        return output.result == VERIFY_FAILED ? EXIT_PROBLEM : EXIT_SUCCESS;
}
