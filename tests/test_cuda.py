"""What can be checked of the CUDA back end with its real libraries but no GPU."""

import itertools
import json
import shutil
import subprocess
import sys
from pathlib import Path

import native_support
import pytest
from calls import ROOT
from gpu_kernel_names import KERNELS
from reference import KINDS

pytestmark = pytest.mark.skipif(
    not hasattr(native_support.library, "testing_plan_cudnn"), reason="built without CUDA headers"
)


@pytest.fixture(scope="module", autouse=True)
def libraries():
    for folder in Path(sys.prefix).glob("cuda/nvidia/*/lib"):
        native_support.library.testing_add_library_folder(bytes(folder))


def properties(sm):
    """Roughly an A100 or an H100, under the keys that cuDNN writes for a real device."""
    units, shared_kib, cache_mib = {80: (108, 163, 40), 90: (132, 227, 50)}[sm]
    return json.dumps(
        {
            "deviceName": f"sm_{sm}",
            "deviceVer": 10 * sm,
            "driverVer": 12090,
            "cudaDeviceId": 0,
            "pciDeviceId": 0,
            "isTccDriver": 0,
            "supportCoopLaunch": 1,
            "multiProcessorCount": units,
            "warpSize": 32,
            "maxCtasPerSM": 32,
            "maxThreadsPerBlock": 1024,
            "maxThreadsPerSM": 2048,
            "regsPerBlock": 1 << 16,
            "maxRegistersPerSM": 1 << 16,
            "maxBlockSize": [1024, 1024, 64],
            "maxGridSize": [2**31 - 1, 65535, 65535],
            "maxSharedMemoryPerBlock": 48 << 10,
            "maxSharedMemoryPerBlockOptin": shared_kib << 10,
            "reservedSharedMemoryPerBlock": 1024,
            "totalGlobalMem": 40 << 30,
            "l2CacheSize": cache_mib << 20,
            "smClockRateKHz": 1_400_000,
            "memClockRateKHz": 1_400_000,
            "memoryBusWidth": 5120,
        }
    )


def plan(text, sm, tf32=False):
    return native_support.call("plan_cudnn", text, sm, tf32, properties(sm))


LAYER = "n=4,in=20x18,c=32,k=64,filter=3"
SHAPES = [
    f"f16,{LAYER},pad=1",
    f"bf16,{LAYER},dilation=2",
    f"f32,nchw,{LAYER},groups=4",
    f"f64,{LAYER}",
    f"f32,{LAYER},stride=2,pad=same",
    "f16,n=2,in=9x9,c=24,k=24,filter=3,groups=24",
    "f32,n=2,in=50,c=3,k=5,filter=4",
    "f32,n=2,in=6x7x8,c=8,k=8,filter=2",
]


@pytest.mark.parametrize("sm", [80, 90])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", SHAPES)
def test_cudnn_plans_our_graphs(sm, kind, shape):
    names = plan(f"{kind},{shape}", sm)
    assert any("_atomic" not in name and "_transform" not in name for name in names)
    assert {"_padded" in name for name in names} == {"same" in shape}
    assert not (shape.startswith("f32") and any("_tc" in name for name in names))


@pytest.mark.parametrize("kind", KINDS)
def test_only_tensor_core_engines_get_asymmetric_padding_and_not_in_3d(kind):
    names = plan(f"{kind},f16,{LAYER},stride=2,pad=same", 80)
    assert {"_tc" in name for name in names if "_padded" not in name} == {True}
    names = plan(f"{kind},f16,n=2,in=6x6x6,c=8,k=8,filter=2,pad=same", 80)
    assert {"_padded" in name for name in names} == {True}


def test_int8_goes_to_cudnn_only_channels_last():
    assert {name[:10] for name in plan(f"fused,i8,nchw,{LAYER},bias", 80)} == {"cudnn_nhwc"}


@pytest.mark.parametrize("sm", [80, 90])
def test_tf32_adds_tensor_core_engines(sm):
    assert {"_tc" in name for name in plan(f"f32,{LAYER}", sm, tf32=True)} == {True, False}


@pytest.mark.parametrize("sm", [80, 90])
@pytest.mark.parametrize(
    ("epilogue", "forms"),
    [
        ("f32,bias,side=f32,act=relu", {"fused", "unfused"}),
        ("f16,bias,act=leaky_relu", {"unfused"}),
        ("f32,bias,act=elu", {"unfused"}),
        ("i8,bias", {"fused", "unfused"}),
        ("i8,bias,act=relu", {"unfused"}),
        ("i8,bias,side=i8,out=i8", {"unfused"}),
    ],
)
def test_cudnn_plans_fused_graphs(sm, epilogue, forms):
    assert {
        "unfused" if "_unfused" in name else "fused"
        for name in plan(f"fused,{LAYER},{epilogue}", sm, tf32=True)
    } == forms


@pytest.mark.parametrize(
    "epilogue", ["f32,scale=channel,bias,act=relu", "f16,bias,side=f16,act=relu"]
)
def test_cudnn_accepts_graphs_whose_fused_engines_need_a_driver(epilogue, monkeypatch, capfd):
    monkeypatch.setenv("TF_CONVXLA_LOG", "1")
    assert any("_unfused" in name for name in plan(f"fused,{LAYER},{epilogue}", 80, tf32=True))
    assert "no cuDNN engines" not in capfd.readouterr().err


# Each kind in each type, and each width of copy.
TENSOR_CORE_KERNELS = [
    f"ImplicitGemm<{kind}, {type}, 64, 64, 32, {lanes}, {lanes}, 4>"
    for kind in range(3)
    for type, lanes in ((0, 4), (2, (8, 4, 2)[kind]), (3, (1, 8, 8)[kind]))
]


@pytest.mark.parametrize(
    ("cuda", "sm", "form"), [(12, 70, "cubin"), (13, 90, "cubin"), (12, 190, "ptx")]
)
def test_nvrtc_compiles_the_general_kernels(cuda, sm, form):
    for kernel, threads in KERNELS.items():
        assert native_support.call("compile_kernel", kernel, threads, sm, cuda) == form


@pytest.mark.parametrize("cuda", [12, 13])
def test_nvrtc_compiles_the_tensor_core_kernels(cuda):
    """Each release meets each kernel and each architecture."""
    architectures = itertools.islice(itertools.cycle((80, 86, 89, 90, 100, 120)), cuda, None)
    for kernel, sm in zip(TENSOR_CORE_KERNELS, architectures, strict=False):
        assert native_support.call("compile_kernel", kernel, 128, sm, cuda) == "cubin"


def test_the_engine_loads_alone_and_says_what_is_missing(tmp_path):
    for name in ("_engine.py", "libconvxla_engine.so"):
        shutil.copy(ROOT / "tf_convxla" / name, tmp_path)
    script = (
        "import _engine, json, sys\n"
        "print(json.dumps([_engine.call('gpu_info'), open('/proc/self/maps').read()]))"
    )
    # Without site-packages there is neither TensorFlow nor NVIDIA's wheels.
    done = subprocess.run(
        [sys.executable, "-S", "-c", script],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    found, mapped = json.loads(done.stdout)
    assert done.stderr == ""
    assert "libtensorflow" not in mapped
    if "libcudnn" not in mapped:
        assert all(text in found["cuDNN"] for text in ("cannot load libcudnn.so.9", "pip install"))


def test_the_gpu_check_rehearsed_on_the_cpu():
    command = [sys.executable, "tests/gpu_check.py", "--device", "cpu", "--only", "1x7"]
    command += ["--problems", "24", "--type", "f32", "bf16"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    assert all(text in done.stdout for text in (" 0 failed", "geometric mean", "fused"))
