# The library that tf.load_op_library opens. TensorFlow is loaded by then, and its other libraries
# lie beside it.
cc_binary(
    name = "libconvxla_ops.so",
    linkopts = ["-Wl,-rpath,$$ORIGIN"],
    linkshared = True,
    visibility = ["//:__pkg__"],
    deps = [
        "//ops/bindings/tensorflow:ops",
        "//ops/bindings/xla",
    ],
)
