"""What the proof assumes about CUDA and NVML, against NVIDIA's own headers and assembler."""
import re

import pytest

from lab import programs
from lab.common import run, SOURCE

PROOF = SOURCE / "src/host/proof"
OURS = ["host/proof/nvidia-types.h"]
THEIRS = ["cuda.h", "nvml.h"]

MEMBERS = {
    "nvmlFieldValue_t": ["fieldId", "scopeId", "timestamp", "latencyUsec", "valueType", "nvmlReturn", "value.uiVal",
                         "value.ullVal"],
    "nvmlGpuFabricInfo_v2_t": ["version", "clusterUuid", "status", "cliqueId", "state", "healthMask"],
    "nvmlConfComputeSystemState_t": ["environment", "ccFeature", "devToolsMode"],
}
OPAQUE = {"nvmlProcessInfo_t"}


def evaluate(folder, headers, expressions):
    """The value of each expression in a C program that has included those headers."""
    includes = [f"#include <{header}>" for header in ["stddef.h", "stdio.h", *headers, "host/proof/nvidia-calls.h"]]
    statements = [f'printf("%lld\\n", (long long) ({expression}));' for expression in expressions]
    (folder / "probe.c").write_text("\n".join([*includes, "int main(void) {", *statements, "}", ""]))

    toolkit = programs.cuda_toolkit() / "targets/x86_64-linux/include"
    run("cc", "-I", SOURCE / "src", "-I", toolkit, "-o", folder / "probe", folder / "probe.c")
    return dict(zip(expressions, map(int, run(folder / "probe").stdout.split()), strict=True))


def test_sizes_offsets_and_values(tmp_path):
    header = (PROOF / "nvidia-types.h").read_text()
    types = set(re.findall(r"\b(CU[a-z]+|nvml\w+_t);", header)) - OPAQUE
    assert types > set(MEMBERS)

    expressions = re.findall(r"\b(?:CUDA|NVML)_\w+|(?<=#define )nvml\w+", header)
    expressions += [f"sizeof({name})" for name in types]
    for name, members in MEMBERS.items():
        expressions += [f"offsetof({name}, {member})" for member in members]
        expressions += [f"sizeof((({name} *) 0)->{member})" for member in members]

    assert evaluate(tmp_path, OURS, expressions) == evaluate(tmp_path, THEIRS, expressions)


def test_prototypes(tmp_path):
    header = (PROOF / "nvidia-calls.h").read_text().replace("\\\n", "")
    calls = re.findall(r" X\(([^,]+), (\w+),\s+(\([^)]*\))\)", header)
    assert len(calls) == len(re.findall(r"  X\(", header)) > 0

    expressions = [f"__builtin_types_compatible_p(__typeof__({name}), {result} {parameters})"
                   for result, name, parameters in calls]
    assert evaluate(tmp_path, THEIRS, expressions) == dict.fromkeys(expressions, 1)


@pytest.mark.parametrize("gpu", ["sm_50", "sm_61", "sm_70", "sm_80", "sm_90", "sm_100", "sm_120"])
def test_the_kernel_assembles(tmp_path, gpu):
    run(programs.cuda_toolkit() / "bin/ptxas", "--gpu-name", gpu, "-o", tmp_path / "kernel.cubin",
        PROOF / "kernel.ptx")
    assert ".text.squares" in run("readelf", "--wide", "--sections", tmp_path / "kernel.cubin").stdout
