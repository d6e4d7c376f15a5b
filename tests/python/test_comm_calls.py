"""`ingot_kernels.comm` over the fake driver: what reaches the kernel, and what is refused."""

import contextlib
import ctypes
from ctypes import c_bool, c_float, c_uint32, c_uint64, c_void_p
from types import SimpleNamespace

import ingot_kernels
import pytest
import torch
from fake_gpu import OnGpu0, OnGpu1, empty, stream_of
from ingot_kernels import ArgumentError, comm
from test_comm_on_gpu import on_ranks, workspaces_of_threads

POINTERS = [
    "input",
    "residual_in",
    "rms_gamma",
    "scale_factor",
    "output",
    "residual_out",
    "norm_out",
    "quant_out",
    "scale_out",
]


class Params(ctypes.Structure):
    """As kernels/allreduce_fusion/params.h has them."""

    _fields_ = [
        ("link", c_uint64 * 19),
        *((name, c_uint32) for name in ("mailbox", "first_sum", "world", "reciprocal", "rank")),
        *((name, c_void_p) for name in POINTERS),
        *((name, c_uint32) for name in ("tokens", "hidden", "row_vectors")),
        *((name, c_float) for name in ("inverse_hidden", "eps", "weight_bias")),
        *((name, c_uint32) for name in ("quantizer", "layout", "columns", "group_lanes", "groups")),
        ("fp32_acc", c_bool),
        ("scale_words", c_uint32),
    ]


def launched(fake):
    return Params.from_buffer_copy(fake.last.gemm)


@pytest.fixture
def workspace(fake):
    workspaces = workspaces_of_threads(2, 8, 512)
    yield workspaces[1]
    on_ranks(2, lambda rank: workspaces[rank].destroy())


def tensors(pattern):
    given = {
        name: empty(6, 512, dtype=torch.bfloat16)
        for name in ("input", "residual_in", "output", "residual_out", "norm_out")
    }
    given |= {"rms_gamma": empty(512, dtype=torch.bfloat16), "scale_factor": empty(1)}
    given["quant_out"] = empty(6, 256 if pattern in (3, 5) else 512, dtype=torch.uint8)
    scales = {8: empty(2, 8, dtype=torch.int32).T[:6], 10: empty(6, 1)}
    return given | {"scale_out": scales.get(pattern & ~1, empty(128, 32, dtype=torch.uint8))}


NORM = {"input", "residual_in", "rms_gamma", "residual_out"}
USED = {
    0: {"input", "output"},
    1: NORM | {"norm_out"},
    2: NORM | {"scale_factor", "quant_out"},
    3: NORM | {"scale_factor", "quant_out", "scale_out"},
    4: NORM | {"scale_factor", "quant_out", "norm_out"},
    5: NORM | {"scale_factor", "quant_out", "scale_out", "norm_out"},
    **dict.fromkeys((8, 10), NORM | {"quant_out", "scale_out"}),
    **dict.fromkeys((9, 11), NORM | {"quant_out", "scale_out", "norm_out"}),
}


@pytest.mark.parametrize("pattern", USED)
def test_each_pattern_takes_its_own_tensors_and_leaves_the_rest(fake, workspace, pattern):
    given = tensors(pattern)
    result = comm.allreduce_fusion(workspace=workspace, pattern=pattern, block_quant_group_size=64, **given)
    params = launched(fake)
    assert {name: getattr(params, name) for name in POINTERS if getattr(params, name)} == {
        name: given[name].data_ptr() for name in USED[pattern]
    }
    assert (params.rank, params.world, params.tokens, params.hidden) == (1, 2, 6, 512)
    assert result is given[next(name for name in ("norm_out", "quant_out", "output") if name in USED[pattern])]
    assert (fake.last.kernel, fake.last.stream) == (b"ingot_allreduce_fusion_oneshot_bf16", stream_of(0))


@pytest.mark.parametrize(("pattern", "dtype"), [(3, torch.bfloat16), (4, torch.uint8), (10, torch.float32)])
def test_only_the_start_of_a_longer_buffer_is_used(fake, workspace, pattern, dtype):
    both = empty(2, 4096, dtype=dtype)
    given = tensors(pattern) | {"quant_out": both.view(-1), "scale_out": both[1]}
    comm.allreduce_fusion(workspace=workspace, pattern=pattern, **given)  # their rest may overlap
    assert launched(fake).quant_out == both.data_ptr()
    with pytest.raises(ArgumentError, match="'quant_out' must have"):
        comm.allreduce_fusion(workspace=workspace, pattern=pattern, **given | {"quant_out": both[0, :512]})


def test_options_reach_the_kernel_eagerly_and_compiled(fake, workspace):
    given = tensors(5) | {"scale_out": empty(8, 32, dtype=torch.uint8), "scale_factor": 2.0, "norm_out": None}
    options = {"rms_eps": 0.25, "weight_bias": 1, "fp32_acc": True, "use_oneshot": False, "launch_with_pdl": True}
    layout = comm.QuantizationSFLayout.SWIZZLED_8x4
    norm = comm.allreduce_fusion(
        workspace=workspace, pattern=5, layout_code=layout, program="@64x1", **options, **given
    )
    params = launched(fake)
    assert (params.eps, params.weight_bias, params.fp32_acc, params.layout) == (0.25, 1, True, 2)
    assert params.norm_out == norm.data_ptr()
    assert (fake.last.kernel, fake.last.threads, fake.last.pdl) == (b"ingot_allreduce_fusion_twoshot_bf16", 64, True)

    graphs = []

    def record(graph, _):
        graphs.append(graph.code)
        return lambda *inputs: inputs

    torch.compile(lambda x: comm.allreduce_fusion(x, workspace, 0), backend=record, fullgraph=True)(torch.zeros(6, 512))
    assert "torch.ops.ingot.allreduce_fusion" in graphs[0]


@pytest.mark.parametrize(
    ("options", "early"),
    [
        ({}, False),
        ({"launch_with_pdl": True}, False),
        ({"trigger_completion_at_end": False}, False),
        ({"launch_with_pdl": True, "trigger_completion_at_end": False}, True),
    ],
)
def test_the_next_kernel_is_released_early_only_on_request(fake, workspace, options, early):
    comm.allreduce_fusion(workspace=workspace, pattern=0, **tensors(0), **options)
    assert fake.last.release_early == early


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compiled_calls_are_all_made_and_in_order_though_results_are_unused(workspace, monkeypatch, backend):
    tokens = []
    counting = SimpleNamespace(run=lambda _, arguments: tokens.append(len(arguments[0])))
    monkeypatch.setitem(comm._fusion._core.calls, "allreduce_fusion", counting)

    def layer(*inputs):
        results = [comm.allreduce_fusion(x, workspace, 0) for x in inputs]
        return results[2], results[1]

    torch.compiler.reset()
    torch.compile(layer, backend=backend, fullgraph=True)(*(torch.zeros(rows, 512) for rows in (2, 3, 4, 5)))
    assert tokens == [2, 3, 4, 5]


def test_padding_of_packed_scales_is_cleared_up_to_the_end_of_their_storage(fake, workspace):
    tight = torch.empty_strided((6, 2), (1, 8), dtype=torch.int32).as_subclass(OnGpu0)
    for given, words in [(tensors(8), 16), (tensors(8) | {"scale_out": tight}, 14)]:
        comm.allreduce_fusion(workspace=workspace, pattern=8, block_quant_group_size=64, **given)
        assert launched(fake).scale_words == words


def test_the_groups_nccl_communicator_is_the_named_devices_and_is_let_go_with_the_group(fake, monkeypatch, tmp_path):
    current, seen = [0], []

    @contextlib.contextmanager
    def on(ordinal):
        current.append(ordinal)
        yield
        current.pop()

    def create(*arguments):
        seen.extend([arguments[6], arguments[9]])
        detach = {"detach_nccl": lambda: seen.append("detach"), "check": lambda: seen.append("check")}
        return SimpleNamespace(why_no_peer_memory=str, destroy=str, **detach)

    backend = SimpleNamespace(_comm_ptr=lambda: 100 + current[-1])
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", world_size=1, rank=0)
    with monkeypatch.context() as patch:
        patch.setattr(comm._workspace, "runtime", lambda: SimpleNamespace(communicator=create))
        patch.setattr(comm._workspace, "_on", on)
        patch.setattr(torch, "zeros", lambda *_, **__: current[-1])
        patch.setattr(torch.distributed, "all_reduce", lambda device, group: seen.append(device))
        patch.setattr(torch.distributed, "get_backend_config", lambda _: "cuda:nccl")
        patch.setattr(torch.distributed.ProcessGroup, "_get_backend", lambda *_: backend)
        workspace = comm.create_allreduce_fusion_workspace(max_token_num=1, hidden_dim=8, device=1)
    workspace.check()
    torch.distributed.destroy_process_group()
    workspace.check()
    workspace.destroy()
    assert seen == [1, 1, 101, "check", "detach", "check"]


@pytest.mark.parametrize(
    ("pattern", "argument", "value", "part"),
    [
        (0, "input", empty(12, 512, dtype=torch.bfloat16)[::2], "contiguous"),
        (0, "input", empty(6, 512, dtype=torch.bfloat16, on=OnGpu1), "the workspace"),
        (0, "input", empty(6, 512, dtype=torch.int32), "bfloat16"),
        (0, "output", empty(6, 512, dtype=torch.float16), "bfloat16"),
        (0, "workspace", None, "create_allreduce_fusion_workspace"),
        (0, "pattern", 7, "not 7"),
        (0, "algorithm", "ring", "oneshot"),
        (0, "algorithm", "nccl", "no 'nccl_comm'"),
        (1, "rms_gamma", None, "not None, since pattern is other than sum"),
        (1, "rms_gamma", empty(256, dtype=torch.bfloat16), "512 elements"),
        (1, "rms_eps", -1.0, "negative"),
        (1, "residual_in", empty(5, 512, dtype=torch.bfloat16), "3072 elements"),
        (2, "quant_out", None, "is needed"),
        (2, "quant_out", empty(6, 512, dtype=torch.float8_e5m2), "float8_e4m3fn"),
        (2, "scale_factor", empty(2), "1 element,"),
        (3, "scale_out", empty(6, 32, dtype=torch.uint8), "must be 4096"),
        (3, "layout_code", 3, "QuantizationSFLayout"),
        (8, "scale_out", empty(6, 2, dtype=torch.int32), "[1, 8]"),
        (8, "block_quant_group_size", 48, "not 48"),
        (10, "scale_out", empty(6, dtype=torch.int32), "float32"),
    ],
)
def test_a_bad_argument_is_named(fake, workspace, pattern, argument, value, part):
    before = fake.launches
    given = tensors(pattern) | {"workspace": workspace, "pattern": pattern, "block_quant_group_size": 64}
    with pytest.raises(ArgumentError) as raised:
        comm.allreduce_fusion(**given | {argument: value})
    assert raised.value.argument == argument and part in str(raised.value)
    assert fake.launches == before


def test_a_row_that_is_not_whole_vectors_is_refused(workspace):
    with pytest.raises(ArgumentError, match="'input' does not suit: its hidden must be a multiple of 8"):
        comm.allreduce_fusion(empty(6, 12, dtype=torch.bfloat16), workspace, 0)


def test_a_workspace_knows_its_size_and_its_end(workspace):
    assert workspace.is_buffer_size_sufficient(2, 4, 512, torch.float32) and workspace.why_no_peer_memory == ""
    assert not workspace.is_buffer_size_sufficient(2, 5, 512, torch.float32)
    with pytest.raises(ArgumentError, match="set up for 8192"):
        comm.allreduce_fusion(empty(5, 512), workspace, 0)
    workspace.check()
    workspace.destroy()
    with pytest.raises(ArgumentError, match="has been destroyed"):
        comm.allreduce_fusion(empty(1, 512), workspace, 0)


def test_set_up_passes_on_what_goes_wrong(fake):
    def create(**options):
        comm.create_allreduce_fusion_workspace(
            **{"world_size": 2, "rank": 0, "max_token_num": 1, "hidden_dim": 8, "no_preload": True} | options
        )

    with pytest.raises(ZeroDivisionError):
        create(all_gather=lambda mine: 1 / 0)
    with pytest.raises(ArgumentError, match="from each of 2 ranks"):
        create(all_gather=lambda mine: [mine])
    with pytest.raises(ingot_kernels.Error, match="rank 1 of 2 calls itself rank 0") as raised:
        create(all_gather=lambda mine: [mine, mine])
    assert raised.value.code == "peer_failed"
    for argument, value in {"group": None, "backend": "mnnvl", "dtype": torch.int8, "hidden_dim": None}.items():
        with pytest.raises(ArgumentError, match=f"'{argument}'"):
            create(**{argument: value})
    with pytest.raises(ArgumentError, match="'max_token_num' must be from 1"):
        create(world_size=1, max_token_num=0)


def test_the_older_names_take_flat_tensors(fake):
    handles, workspace = comm.trtllm_create_ipc_workspace_for_all_reduce_fusion(0, 1, 6, 512)
    flat = {name: tensor.flatten() for name, tensor in tensors(4).items()}
    flat |= {"allreduce_in": flat.pop("input"), "allreduce_out": flat.pop("output")}
    sizes = {"world_size": 1, "world_rank": 0, "token_num": 6, "hidden_dim": 512, "workspace_ptrs": workspace}
    flags = dict.fromkeys(["launch_with_pdl", "trigger_completion_at_end", "fp32_acc", "use_oneshot"], True)
    given = flat | sizes | flags | {"pattern_code": 4, "rms_eps": 0.5, "layout_code": None}
    comm.trtllm_allreduce_fusion(**given)
    assert (launched(fake).norm_out, launched(fake).eps) == (flat["norm_out"].data_ptr(), 0.5)
    for change, argument in [
        ({"norm_out": None}, "norm_out"),
        ({"token_num": 5}, "allreduce_in"),
        ({"world_size": 2}, "workspace_ptrs"),
    ]:
        with pytest.raises(ArgumentError, match=f"'{argument}'"):
            comm.trtllm_allreduce_fusion(**given | change)
    comm.trtllm_destroy_ipc_workspace_for_all_reduce_fusion(handles)


@pytest.mark.parametrize("options", [{}, {"use_fp32_lamport": True}, {"dtype": torch.float32}])
def test_a_workspace_says_whether_it_was_sized_for_fp32(fake, options):
    workspace = comm.create_allreduce_fusion_workspace("trtllm", 1, 0, 8, 512, **options)
    assert workspace.metadata["use_fp32_lamport"] == bool(options)
    assert workspace.is_buffer_size_sufficient(1, 8, 512, torch.float32) == bool(options)
    workspace.destroy()
