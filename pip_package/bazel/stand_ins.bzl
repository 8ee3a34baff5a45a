"""Local substitutes for the repositories that Bazel 7's own packages load.

A C++ build uses next to nothing of them, so supplying them keeps the build offline.
"""

def _one_file_repository_impl(ctx):
    ctx.file(ctx.attr.path, ctx.attr.content)
    ctx.file(ctx.path(ctx.attr.path).dirname.get_child("BUILD"))

_one_file_repository = repository_rule(
    implementation = _one_file_repository_impl,
    attrs = {"content": attr.string(), "path": attr.string()},
)

def _macros(names, body):
    return "".join([("def {0}(**kwargs):\n    " + body + "\n").format(name) for name in names])

def stand_in_repositories():
    _one_file_repository(
        name = "bazel_skylib",
        path = "bzl_library.bzl",
        content = _macros(["bzl_library"], "pass"),
    )
    _one_file_repository(
        name = "rules_python",
        path = "python/defs.bzl",
        content = _macros(["py_binary", "py_test"], "pass"),
    )
    _one_file_repository(
        name = "rules_cc",
        path = "cc/defs.bzl",
        content = _macros(["cc_library", "cc_toolchain", "cc_toolchain_suite"], "native.{0}(**kwargs)"),
    )
