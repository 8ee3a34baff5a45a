"""Compiles the kernels once for each instruction set."""

load("//pip_package/bazel:rules.bzl", "convxla_library")

def kernels_for(name, flags = [], only = None):
    """The kernels in namespace convxla::cpu::`name`, built with the compiler flags.

    `only` names the sources that a set replaces.
    """
    convxla_library(
        name = name,
        srcs = native.glob(["*.h"], exclude = ["kernels.h"]) +
               (only or native.glob(["*.cc"])),
        # Products are fused only where a kernel says MulAdd, so epilogues round as graphs do.
        copts = flags + ["-ffp-contract=off", "-fno-exceptions", "-fomit-frame-pointer", "-fno-stack-protector"],
        local_defines = ["CONVXLA_ISA=" + name, "HWY_COMPILE_ONLY_STATIC"],
        tags = ["manual"],
        deps = [":interface", "@tensorflow//:highway"],
    )
