"""The kernels on other processors than this one. Each case compiles afresh, in a process of its own."""

import os
import platform
import subprocess
import sys

import pytest
from llvmlite import binding as llvm


def compiled_for(name, features, script, folder):
    target = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(folder)}
    return subprocess.check_output([sys.executable, "-c", script], env=os.environ | target, text=True)


def test_is_right_without_wide_vectors_and_with_the_taller_tiles_of_avx512(tmp_path):
    script = """
import numba, numpy as np
from dpatch.kernels import disk_cache
disk_cache.compile_target = lambda: ("", "", "+avx512f")
from dpatch.kernels.centres import nearest
from dpatch.kernels.simd_bytes import BYTE_ROWS
x = np.random.default_rng(0).standard_normal((777, 19)).astype("f4")
print(BYTE_ROWS, (nearest(x[:50], x[50:])[0] == ((x[:50, None] - x[50:]) ** 2).sum(2).argmin(1)).all())
"""
    assert compiled_for("generic", "", script, tmp_path) == "8 True\n"
    assert list(tmp_path.rglob("byte_scan.*.nbc")) and list(tmp_path.rglob("scan.*.nbc"))


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs LLVM's x86 target")
@pytest.mark.parametrize(("features", "rows"), [("+avx2,-avx512f", 6), ("+avx2,+avx512f", 8)])
def test_tiles_follow_the_target_and_not_the_host(tmp_path, features, rows):
    script = "from dpatch.kernels.simd import TILE_ROWS; print(TILE_ROWS)"
    assert compiled_for("generic", features, script, tmp_path) == f"{rows}\n"


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs LLVM's x86 target")
def test_bytes_compile_to_the_wide_instructions_of_avx512(tmp_path):
    script = """
import numba
from dpatch.kernels.simd_bytes import full_byte_tile
@numba.njit("(i4[:, ::1], f4[::1], i4[:, :, ::1], f4[:, ::1], f4[:, ::1])")
def tile(words, gains, blocks, out, tops):
    full_byte_tile(words, gains, 0, blocks, 0, len(blocks), out, tops)
print(tile.inspect_asm(tile.signatures[0]))
"""
    lines = compiled_for("x86-64-v4", "+avx2,+avx512f,+avx512bw", script, tmp_path).splitlines()
    assert any("vpmaddubsw" in line and "zmm" in line for line in lines)


BYTE_TILE = """
import numba, numpy as np
from dpatch.kernels import codes
from dpatch.kernels.blocks import pack
from dpatch.kernels.simd_bytes import BYTE_ROWS, MOST_DIMENSIONS, REACH, full_byte_tile
@numba.njit
def tile(words, gains, blocks, out, tops):
    full_byte_tile(words, gains, 0, blocks, 0, len(blocks), out, tops)
for width in (8, 40, 72, MOST_DIMENSIONS):
    half = np.random.default_rng(0).standard_normal((16, width)).astype("f4") + 1
    blocks = codes.Codes.of(pack(np.r_[half, -half], sizes=np.array([32]))).blocks
    cell = blocks[:, : width // 4].transpose(0, 2, 1).copy().view("i1").reshape(32, width).astype(int)
    queries, raised = cell[:BYTE_ROWS], np.zeros((BYTE_ROWS, MOST_DIMENSIONS), "u1")
    raised[:, :width] = queries + REACH
    blocks[:, -1], out = 0, np.zeros((BYTE_ROWS, 32), "f4")
    tile(raised.view("i4"), np.ones(BYTE_ROWS, "f4"), blocks, out, np.zeros((BYTE_ROWS, 16), "f4"))
    assert (out == queries @ cell.T).all() and out.max() > 10_000
print("vpdpbusd" in tile.inspect_asm(tile.signatures[0]))
"""


@pytest.mark.parametrize(
    "features", ["avx2", "avx2 avxvnni", "avx2 avx512f avx512bw", "avx2 avx512f avx512bw avx512vnni"]
)
def test_each_byte_kernel_that_this_processor_runs_sums_exactly(features, tmp_path):
    if not all(llvm.get_host_cpu_features().get(name) for name in features.split()):
        pytest.skip(f"needs {features}")
    target = ",".join(f"+{name}" for name in features.split())
    assert compiled_for("x86-64", target, BYTE_TILE, tmp_path) == f"{'vnni' in features}\n"
