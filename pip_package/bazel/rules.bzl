"""The compiler options of the project's own C++."""

COPTS = ["-Wall", "-Wextra", "-Wno-missing-field-initializers", "-Wno-psabi"]

def convxla_library(name, copts = [], **kwargs):
    """A cc_library of `name`.cc and `name`.h, unless srcs and hdrs say otherwise."""
    kwargs.setdefault("srcs", [name + ".cc"])
    kwargs.setdefault("hdrs", native.glob([name + ".h"], allow_empty = True))
    native.cc_library(name = name, copts = COPTS + copts, **kwargs)

def convxla_folder(name, **kwargs):
    """A cc_library of all the sources in the package."""
    convxla_library(name, srcs = native.glob(["*.cc"]), hdrs = native.glob(["*.h"], allow_empty = True), **kwargs)

# Files that include TensorFlow compile slowly and do no arithmetic.
TENSORFLOW_COPTS = ["-O1", "-fvisibility-inlines-hidden", "-Wno-deprecated-declarations"]
