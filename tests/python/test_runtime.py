"""Settings, observability, users' operators, and how the package lives in a process."""

import ctypes
import json
import shutil
import subprocess

import ingot_kernels
import pytest
import torch
from fake_gpu import OnGpu1, empty, operands, stream_of
from ingot_kernels import ArgumentError, Error, Operator, gemm
from places import BUILD


def norm_operands(rows=20, width=64, **where):
    return {"x": empty(rows, width, **where), "weight": empty(width, **where), "out": empty(rows, width, **where)}


def test_counters_loaded_programs_and_the_log_tell_what_happened(fake, tmp_path, example, capfd, monkeypatch):
    monkeypatch.setenv("INGOT_VERBOSE", "1")
    ingot_kernels.configure(cache_dir=tmp_path, operator_dirs=[example])
    ingot_kernels.preload("rms_norm", device="cuda:1")
    counters = ingot_kernels.counters()
    assert set(counters) == set(ingot_kernels.Counters.__annotations__)
    assert (counters["compiles"], counters["loads"], counters["hits"]) == (2, 2, 0)
    loaded = ingot_kernels.loaded_programs()
    assert [(p["device"], p["program"], p["compiled"]) for p in loaded] == [
        (1, "warp_per_row", True),
        (1, "block_per_row", True),
    ]
    assert set(loaded[0]) == set(ingot_kernels.LoadedProgram.__annotations__)
    assert capfd.readouterr().err.count("compiled rms_norm/") == 2


def test_prewarm_fills_a_cache_that_serves_with_compiling_forbidden(fake, tmp_path, example):
    ingot_kernels.configure(cache_dir=tmp_path, operator_dirs=example, no_compile=True)
    with pytest.raises(Error, match="compiling is forbidden") as caught:
        Operator("rms_norm")(**norm_operands())
    assert caught.value.code == "not_cached"
    ingot_kernels.configure(cache_dir=tmp_path, operator_dirs=example)
    assert ingot_kernels.prewarm("rms_norm", arch=["sm_90", "sm_100"], jobs=2)["compiled"] == 4
    ingot_kernels.configure(cache_dir=tmp_path, operator_dirs=example, no_compile=True)
    Operator("rms_norm")(**norm_operands())
    assert ingot_kernels.counters()["hits"] == 1


def test_bad_settings_are_refused_and_leave_the_runtime_as_it_was(fake, tmp_path):
    with pytest.raises(Error, match="missing.json"):
        ingot_kernels.configure(route_files=tmp_path / "missing.json")
    with pytest.raises(ArgumentError, match="'cache_dir'"):
        ingot_kernels.configure(cache_dir=5)
    with pytest.raises(ArgumentError, match="'readonly_cache_dirs' holds an empty path"):
        ingot_kernels.configure(readonly_cache_dirs=[None])
    with pytest.raises(ArgumentError, match="'device'"):
        ingot_kernels.preload(device=torch.device("cpu"))
    assert [table["op"] for table in ingot_kernels.dump_routes()["tables"]] == [
        "grouped_fp8_gemm",
        "fp8_quantize",
        "sampling",
        "mm_fp4",
        "fp4_quantize",
        "allreduce_fusion",
        "moe_routing",
        "moe_experts",
        "moe_decode",
        "moe_layer",
        "linear",
        "qk_norm_rope",
        "rms_norm",
    ]


def test_a_cache_that_any_user_can_write_is_private_unless_allowed(fake, tmp_path, example):
    tmp_path.chmod(0o777)
    ingot_kernels.configure(cache_dir=tmp_path, operator_dirs=example)
    ingot_kernels.prewarm("rms_norm", arch="sm_90")
    assert len(list(tmp_path.glob("ingot-user-*/v1/sm_90a/*.bin"))) == 2
    shutil.rmtree(next(tmp_path.glob("ingot-user-*")))
    ingot_kernels.configure(cache_dir=tmp_path, operator_dirs=example, allow_world_writable_cache=True)
    ingot_kernels.prewarm("rms_norm", arch="sm_90")
    assert len(list(tmp_path.glob("v1/sm_90a/*.bin"))) == 2


def test_a_recording_is_a_shape_file_for_the_command(fake, tmp_path, example):
    recording = tmp_path / "served.jsonl"
    ingot_kernels.configure(record_shapes=recording, operator_dirs=example)
    for valid_rows in (None, 9, 9, 10**6):
        gemm.grouped_fp8_gemm(**operands(), valid_rows=valid_rows)
    gemm.grouped_fp8_gemm(**operands(m=0))
    Operator("rms_norm").prepare(**norm_operands())
    shapes = [json.loads(line) for line in recording.read_text().splitlines()]
    assert [(s["op"], s.get("valid_rows")) for s in shapes] == [
        *(("grouped_fp8_gemm", rows) for rows in (None, 9, 256)),
        ("rms_norm", None),
    ]

    command = [BUILD / "bin/ingot", "prewarm", "--check", "--json", "--shapes", recording, "--operators", example]
    report = json.loads(subprocess.run(command, capture_output=True, timeout=120).stdout)
    assert {p["program"] for p in ingot_kernels.loaded_programs()} <= {p["id"] for p in report["programs"]}
    assert ingot_kernels.explain_route("rms_norm", shapes[-1])["program"] == "warp_per_row"


def test_a_users_operator_takes_its_features_from_the_tensors(fake):
    rms_norm = Operator("rms_norm")
    rms_norm(**norm_operands(rows=20, on=OnGpu1), eps=1)
    assert (fake.last.kernel, fake.last.blocks, fake.last.stream) == (b"ingot_rms_norm_warp_per_row", 3, stream_of(1))
    prepared = rms_norm.prepare(**norm_operands(width=2048), rows=20)
    prepared.launch(x=empty(20, 2048), eps=0.5)
    assert (prepared.program, fake.last.kernel, fake.last.blocks) == (
        "block_per_row",
        b"ingot_rms_norm_block_per_row",
        20,
    )
    with pytest.raises(ArgumentError, match=r"'x' must have the shape \[rows=20, width=2048\], not \[21, 2048\]"):
        prepared.launch(x=empty(21, 2048))
    with pytest.raises(ArgumentError, match="'rows' is a feature"):
        prepared.launch(rows=21)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"x": empty(20, 64, dtype=torch.float16)}, "'x' must be float32, not float16"),
        ({"x": empty(64)}, r"'x' must have the shape \[rows, width\]"),
        ({"x": empty(20, 0)}, "'x' does not suit: its 'width' must be at least 1"),
        ({"weight": empty(65)}, r"'weight' must have the shape \[width=64\], not \[65\]"),
        ({"out": empty(64, 20).T}, "'out' must be contiguous"),
        ({"out": torch.empty(20, 64)}, "'out' must be on a CUDA device"),
        ({"out": None}, "'out' must not be null"),
        ({"rows": 19}, r"'x' must have the shape \[rows=19"),
        ({"eps": "small"}, "'eps' must be a number"),
        ({"epsilon": 1}, "unknown argument 'epsilon'"),
        ({"pdl": True}, "'pdl' cannot be used"),
        ({"x": None, "weight": None, "out": None}, "at least one tensor"),
    ],
)
def test_a_bad_call_of_a_users_operator_is_refused_by_name(fake, change, said):
    with pytest.raises(ArgumentError, match=said):
        Operator("rms_norm")(**{**norm_operands(), **change})


def test_an_operator_follows_the_runtime(fake, example):
    rms_norm = Operator("rms_norm")
    ingot_kernels.configure(operator_dirs=example, route_files=None)
    rms_norm(**norm_operands())
    assert ingot_kernels.counters()["loads"] == 1


def test_a_prepared_operator_never_falls_back_on_a_tensor_that_was_replaced(fake, tmp_path, example):
    folder = shutil.copytree(example, tmp_path / "loose")
    manifest = folder / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"shape": ["width"]', '"optional": true'))
    ingot_kernels.configure(operator_dirs=folder)
    prepared = Operator("rms_norm").prepare(**norm_operands())
    for weight, said in ((empty(0), "prepared shape"), (empty(63), "prepared shape"), (None, "taken away")):
        with pytest.raises(ArgumentError, match=said):
            prepared.launch(weight=weight)


def test_a_compile_error_comes_with_the_program_and_the_log(fake, tmp_path, example):
    folder = shutil.copytree(example, tmp_path / "broken")
    source = folder / "rms_norm.cuh"
    source.write_bytes(source.read_bytes().replace(b"args.eps);", b"args.esp);  // \xe9"))
    ingot_kernels.configure(operator_dirs=folder)
    with pytest.raises(Error, match=r"(?s)rms_norm/warp_per_row.*rms_norm.cuh\(\d+\): error.*esp") as caught:
        Operator("rms_norm")(**norm_operands())
    assert caught.value.code == "compile_failed"


def test_compiled_functions_hold_the_calls_as_ops_that_write_their_outputs(fake, monkeypatch):
    def count_on_cpu(call, arguments):
        named = dict(zip(call.names, arguments, strict=True))
        assert named["a_scale"].stride(0) == 1
        named["out"].fill_(named["valid_rows"])

    prepared = gemm.prepare_grouped_fp8_gemm(**{**operands(), "a_scale": empty(3, 256).T}, valid_rows=3)
    monkeypatch.setattr(gemm._grouped.Call, "run_eagerly", count_on_cpu)

    @torch.compile(fullgraph=True, backend="aot_eager", dynamic=True)
    def layer(a, b, a_scale, b_scale, m_indices, out):
        a_scale = gemm.get_mn_major_tma_aligned_tensor(a_scale)
        gemm.m_grouped_fp8_gemm_nt_contiguous((a, a_scale), (b, b_scale), out, m_indices, valid_rows=len(a) // 128)
        second = gemm.group_deepgemm_fp8_nt_groupwise(a, b, a_scale, b_scale, m_indices, valid_rows=5)
        return out * second * prepared.launch(a, a_scale, m_indices, second.clone(), b=b, b_scale=b_scale)

    t = operands(on=torch.Tensor)
    assert layer(**t).unique().tolist() == [2 * 5 * 3]
    assert t["out"].unique().tolist() == [2]

    rms_norm = Operator("rms_norm")
    normalise = torch.compile(lambda **tensors: rms_norm(**tensors, eps=0.1), fullgraph=True, backend="aot_eager")
    with pytest.raises(ArgumentError, match="'x' must be on a CUDA device"):
        normalise(**norm_operands(on=torch.Tensor))


def test_importing_and_prewarming_open_no_driver_so_a_fork_can_serve(run_python):
    printed = run_python("""
        import os, ingot_kernels
        def opened(): return "fake_driver" in open("/proc/self/maps").read()
        ingot_kernels.prewarm("rms_norm", arch="sm_90")
        print(opened(), flush=True)
        if os.fork() == 0:
            ingot_kernels.preload("rms_norm", device=0)
            print(opened(), ingot_kernels.counters()["hits"], flush=True)
            os._exit(0)
        os.wait()
    """)
    assert printed.split() == ["False", "True", "2"]


def test_configuring_again_and_again_takes_no_more_memory(fake, example):
    class Heap(ctypes.Structure):
        _fields_ = [("before", ctypes.c_size_t * 7), ("in_use", ctypes.c_size_t), ("after", ctypes.c_size_t * 2)]

    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Heap
    tensors = norm_operands()

    def use_after(rounds):
        for _ in range(rounds):
            ingot_kernels.configure(operator_dirs=example)
            ingot_kernels.preload("rms_norm", device=1)
            Operator("rms_norm").prepare(**tensors).launch()
        return mallinfo().in_use, fake.library.fake_live_objects()

    (heap, objects), (later_heap, later_objects) = use_after(2), use_after(20)
    assert later_objects == objects
    assert later_heap - heap < 2**20


def test_what_an_earlier_runtime_launched_stays_valid_and_is_checked(fake):
    prepared = Operator("rms_norm").prepare(**norm_operands())
    gemm.grouped_fp8_gemm(**operands())
    graph, objects = fake.last, fake.library.fake_live_objects()
    graph.invalid[0] += 5
    ingot_kernels.configure()
    assert fake.library.fake_live_objects() == objects
    ingot_kernels.check()

    graph.invalid[0] += 1  # as a replay would
    assert ingot_kernels.counters()["invalid_data"] == 1
    with pytest.raises(Error, match="grouped_fp8_gemm met a label"):
        ingot_kernels.check()
    prepared.launch()
    assert fake.last.kernel == b"ingot_rms_norm_warp_per_row"


@pytest.mark.parametrize("call", ["prewarm(arch='sm_90', jobs=1)", "preload(device=0)"])
def test_ctrl_c_stops_compiling(run_python, call):
    printed = run_python(f"""
        import os, signal, sys, threading, time
        sys.modules["torch"] = None
        import ingot_kernels
        def press():
            while ingot_kernels.counters()["compiles"] == 0: time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGINT)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=press).start()
        try:
            ingot_kernels.{call}
        except KeyboardInterrupt:
            print(ingot_kernels.counters()["compiles"])
        ingot_kernels.preload("rms_norm", device=0)
    """)
    assert 1 <= int(printed) <= 3


def test_other_threads_launch_while_one_compiles(run_python):
    printed = run_python("""
        import threading, ingot_kernels
        from fake_gpu import operands
        from ingot_kernels.gemm import grouped_fp8_gemm
        t = operands()
        grouped_fp8_gemm(**t, program="few_rows_n64")
        compiling = threading.Thread(target=grouped_fp8_gemm, kwargs={**t, "program": "many_rows"})
        compiling.start()
        during = 0
        while (now := ingot_kernels.counters())["compiles"] < 2:
            during += now["misses"] == 2
            grouped_fp8_gemm(**t, program="few_rows_n64")
        print(during)
    """)
    assert int(printed) > 0


def test_a_daemon_thread_in_a_call_does_not_abort_the_exit(run_python):
    printed = run_python("""
        import sys, threading, time
        sys.modules["torch"] = None
        import ingot_kernels
        def serve():
            while True: ingot_kernels.preload("rms_norm", device=0)
        ingot_kernels.preload("rms_norm", device=0)
        for _ in range(4): threading.Thread(target=serve, daemon=True).start()
        time.sleep(0.05)
        print("served")
    """)
    assert printed == "served\n"


def test_a_profiler_sees_compiling_loading_and_each_launch(run_python):
    printed = run_python(
        """
        import ctypes, ingot_kernels
        from fake_gpu import empty
        for _ in range(2): ingot_kernels.Operator("rms_norm")(x=empty(1, 8), weight=empty(8), out=empty(1, 8))
        ctypes.CDLL(None).fflush(None)
        """,
        NVTX_INJECTION64_PATH=BUILD / "lib/libingot_fake_profiler.so",
    )
    name = "rms_norm/warp_per_row"
    loading = [f"push load {name}", f"push compile {name} for sm_90a", "pop", "pop"]
    assert [line for line in printed.splitlines() if not line.startswith("domain")] == loading + [
        f"push {name}",
        "pop",
    ] * 2
    assert "domain ingot" in printed
