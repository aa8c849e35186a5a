"""The CPU that code is generated for."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass, replace
from functools import cache

import llvmlite.binding as llvm

from opplanner.support.errors import Error, did_you_mean

# The levels of the x86-64 psABI: the features that each adds, and LLVM's CPUs that reach it.
# LLVM aborts on a name that it does not know, and llvmlite cannot list the names.
_X86_LEVELS = (
    ("sse2", "x86-64 nocona core2 penryn bonnell atom k8 opteron athlon64 amdfam10 barcelona btver1"),
    (
        "sse3 ssse3 sse4.1 sse4.2 popcnt cx16",
        "x86-64-v2 nehalem corei7 westmere silvermont slm goldmont goldmont-plus tremont",
    ),
    ("avx", "sandybridge corei7-avx ivybridge core-avx-i btver2 bdver1 bdver2 bdver3"),
    (
        "avx2 fma f16c bmi bmi2 lzcnt movbe",
        "x86-64-v3 haswell core-avx2 broadwell skylake alderlake raptorlake meteorlake arrowlake arrowlake-s "
        "lunarlake pantherlake gracemont sierraforest grandridge clearwaterforest "
        "bdver4 znver1 znver2 znver3",
    ),
    (
        "avx512f avx512bw avx512cd avx512dq avx512vl",
        "x86-64-v4 skylake-avx512 skx cascadelake cooperlake cannonlake icelake-client icelake-server "
        "rocketlake tigerlake sapphirerapids emeraldrapids graniterapids graniterapids-d diamondrapids "
        "znver4 znver5",
    ),
)
# By the width of its vectors, the feature that gives an x86 CPU VNNI, and LLVM's CPUs that have it.
_VNNI = {
    256: (
        "avxvnni",
        "alderlake raptorlake meteorlake arrowlake arrowlake-s lunarlake pantherlake gracemont sierraforest "
        "grandridge clearwaterforest",
    ),
    512: (
        "avx512vnni",
        "cascadelake cooperlake icelake-client icelake-server rocketlake tigerlake sapphirerapids "
        "emeraldrapids graniterapids graniterapids-d diamondrapids znver4 znver5",
    ),
}
_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20  # of Linux on AArch64
_ARMV8_CPUS = ("generic", "cortex-a35", "cortex-a53", "cortex-a57", "cortex-a72", "cortex-a73")


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str  # as LLVM takes them: "+avx2,-avx512f"
    vector_bits: int
    registers: int  # vector registers
    has_fma: bool
    has_byte_dot: bool = False  # an instruction that sums four products of bytes into each i32

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def reads_ahead(self) -> bool:
        """Whether steady reading is as quick without prefetch instructions. Xeons gain a tenth from them."""
        return self.cpu.startswith("znver")

    def for_widening(self) -> Target:
        """Zen 4 makes f64 of f32 twice as fast in 256-bit halves as in whole registers."""
        return replace(self, vector_bits=min(self.vector_bits, 256)) if self.cpu == "znver4" else self


@cache
def host_target(cpu: str | None = None) -> Target:
    """This machine, or the part of it that the LLVM CPU name `cpu` describes."""
    triple, own = llvm.get_process_triple(), llvm.get_host_cpu_name()
    name = own if cpu is None or cpu.lower() == "native" else cpu.lower()
    present = llvm.get_host_cpu_features()
    if triple.startswith(("aarch64", "arm64")):
        _require_known(name, [own, *_ARMV8_CPUS])
        # A virtual machine may hide SVE from a CPU that has it, and no kernel needs it.
        has_dot = name == own and _has_arm_dot(triple)
        return Target(triple, name, "+neon,-sve" + ",+dotprod" * has_dot, 128, 32, True, has_dot)
    if not triple.startswith("x86_64"):
        raise Error(
            "unsupported-cpu",
            f"The native backend needs x86-64 or AArch64, and this machine is {triple}.",
            "Use the reference backend.",
        )
    if name == own:
        usable = {feature for feature, on in present.items() if on}
        return _x86(triple, own, present.flatten(), usable)
    needed = _x86_features(name)
    if missing := sorted(feature for feature in needed if not present.get(feature)):
        raise Error(
            "unsupported-cpu",
            f"This machine ({own}) cannot run code for {name}: it lacks {', '.join(missing)}.",
            "Name an older CPU, such as x86-64-v2, or leave the CPU out.",
        )
    absent = ",".join(f"-{feature}" for feature, on in sorted(present.items()) if not on)
    return _x86(triple, name, absent, needed | set(filter(present.get, _vnni_features(name))))


def cross_target(triple: str, cpu: str) -> Target:
    """A machine to compile for, which this one need not be able to run."""
    if triple.startswith("x86_64"):
        return _x86(triple, cpu, "", _x86_features(cpu) | _vnni_features(cpu))
    _require_known(cpu, list(_ARMV8_CPUS))
    return Target(triple, cpu, "+neon", 128, 32, True)


def _x86(triple: str, cpu: str, features: str, usable: set[str]) -> Target:
    bits = 512 if usable >= _x86_features("x86-64-v4") else 256 if "avx2" in usable else 128
    has_dot = bits in _VNNI and _VNNI[bits][0] in usable
    return Target(triple, cpu, features, bits, 32 if bits == 512 else 16, "fma" in usable, has_dot)


def _vnni_features(cpu: str) -> set[str]:
    return {feature for feature, names in _VNNI.values() if cpu in names.split()}


def _has_arm_dot(triple: str) -> bool:
    """LLVM does not list this among the host's features. Every Mac with AArch64 has it."""
    if "linux" in triple:
        return bool(ctypes.CDLL(None).getauxval(ctypes.c_ulong(_AT_HWCAP)) & _HWCAP_ASIMDDP)
    return "apple" in triple


def _x86_features(cpu: str) -> set[str]:
    _require_known(cpu, [name for _, names in _X86_LEVELS for name in names.split()])
    needed: set[str] = set()
    for features, names in _X86_LEVELS:
        needed.update(features.split())
        if cpu in names.split():
            break
    return needed


def _require_known(cpu: str, known: list[str]) -> None:
    if cpu not in known:
        choices = sorted(known, key=lambda name: not name.startswith("x86-64"))
        raise Error(
            "unsupported-cpu",
            f"{cpu!r} is no CPU of this machine's architecture.",
            did_you_mean(cpu, choices),
        )
