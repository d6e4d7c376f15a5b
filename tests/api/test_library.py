"""What the built files link and export, and that a user's program builds against them."""

import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def build_and_run(source, text, *compiler):
    source.write_text(text)
    flags = ["-Wall", "-Wextra", "-Werror", f"-I{ROOT}/runtime/include", f"-Wl,-rpath,{BUILD}/lib"]
    output_of(*compiler, *flags, source, BUILD / "lib/libingot.so", "-o", source.with_suffix(""))
    env = {"INGOT_DRIVER": f"{BUILD}/lib/libingot_fake_driver.so", "INGOT_CACHE_DIR": f"{BUILD}/test-cache"}
    assert subprocess.run([source.with_suffix("")], env={**os.environ, **env}, timeout=120).returncode == 0


def test_nothing_of_nvidias_is_needed_to_load():
    for file in ("lib/libingot.so", "bin/ingot"):
        needed = [line for line in output_of("readelf", "-d", BUILD / file).splitlines() if "NEEDED" in line]
        assert any("libc.so" in line for line in needed)
        assert not any(name in line for line in needed for name in ("libcuda", "libnvrtc", "libcupti"))


def test_only_the_public_api_is_exported():
    listing = output_of("nm", "-DC", "--defined-only", "--format=just-symbols", BUILD / "lib/libingot.so")
    symbols = {line.split("@")[0] for line in listing.splitlines() if not line.startswith("INGOT_")}
    c_header = "".join(file.read_text() for file in (ROOT / "runtime/include/ingot/c").iterdir())
    assert {name for name in symbols if "::" not in name} == set(re.findall(r"INGOT_API [^(]*?(ingot_\w+)\(", c_header))
    cxx = {
        name.split("(")[0].split(" for ")[-1].removeprefix("ingot::").split("::")[0] for name in symbols if "::" in name
    }
    assert cxx == {
        "Communicator",
        "Error",
        "PreparedCall",
        "Runtime",
        "allreduce_fusion",
        "allreduce_scale_bytes",
        "call_operator",
        "convert_fp4_scales",
        "dequantize_fp4",
        "filter_tokens",
        "fp4_scale_bytes",
        "grouped_fp8_gemm",
        "linear",
        "linear_pack",
        "linear_workspace_bytes",
        "mm_fp4",
        "mm_fp4_workspace_bytes",
        "moe_block",
        "moe_block_workspace_bytes",
        "moe_combine",
        "moe_dispatch",
        "moe_dispatch_rows",
        "moe_layer",
        "moe_layer_workspace_bytes",
        "moe_pack",
        "moe_route",
        "packed_expert_bytes",
        "packed_linear",
        "packed_linear_workspace_bytes",
        "packed_matrix_bytes",
        "pack_ue8m0",
        "prepare_allreduce_fusion",
        "prepare_filter_tokens",
        "prepare_grouped_fp8_gemm",
        "prepare_mm_fp4",
        "prepare_moe_layer",
        "prepare_operator",
        "prepare_quantize_fp4",
        "prepare_quantize_fp8",
        "prepare_sample",
        "prepare_sample_chain",
        "prepare_sample_step",
        "qk_norm_rope",
        "quantize_fp4",
        "quantize_fp8",
        "quantize_fp8_blocks",
        "quantize_mxfp8",
        "sample",
        "sample_chain",
        "sample_step",
        "to_string",
        "version",
    }


def test_the_example_in_the_readme_builds_and_launches(tmp_path):
    example = (ROOT / "README.md").read_text().split("```cpp")[1].split("```")[0]
    driver = """
    int main() {
      alignas(16) static float memory[4];
      ingot::Runtime runtime;
      runtime.preload();
      gate_up(runtime, nullptr, 1, memory, memory, memory, memory, reinterpret_cast<int*>(memory), (void*)(1L << 50));
      return runtime.counters().loads > 0 ? 0 : 1;
    }"""
    build_and_run(tmp_path / "main.cpp", example + driver, "g++", "-std=c++20")


def test_the_example_of_the_c_api_builds_and_launches(tmp_path):
    example = (ROOT / "docs/api.md").read_text().split("```c\n")[1].split("```")[0]
    driver = """
    int main(void) {
      void* memory = (void*)4096;
      ingot_runtime* runtime = NULL;
      ingot_runtime_create(NULL, &runtime);
      return run_layer(prepare_layer(runtime, 0, memory, memory), NULL, memory, memory, memory, (void*)(1L << 40));
    }"""
    build_and_run(tmp_path / "main.c", example + driver, "gcc", "-std=c99", "-pedantic")


def test_the_example_of_sampling_in_c_builds_and_launches(tmp_path):
    example = (ROOT / "docs/api.md").read_text().split("```c\n")[2].split("```")[0]
    driver = """
    int main(void) {
      void* memory = (void*)4096;
      ingot_runtime* runtime = NULL;
      ingot_runtime_create(NULL, &runtime);
      return next_tokens(runtime, NULL, 4, memory, memory, memory, (void*)2048, (void*)1024);
    }"""
    build_and_run(tmp_path / "main.c", example + driver, "gcc", "-std=c99", "-pedantic")
