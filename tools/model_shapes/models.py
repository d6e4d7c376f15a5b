"""Sizes of public models, from their configurations. Those that are held out are never tuned on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Experts:
    name: str
    hidden: int
    intermediate: int
    experts: int
    top_k: int
    held_out: bool = False


@dataclass(frozen=True)
class Dense:
    name: str
    hidden: int
    intermediate: int
    qkv: int  # columns of the three projections together
    attention: int  # those of the queries alone
    held_out: bool = False


@dataclass(frozen=True)
class Size:
    name: str
    size: int
    held_out: bool = False


EXPERTS = (
    Experts("deepseek_v3", 7168, 2048, 256, 8),
    Experts("deepseek_v2_lite", 2048, 1408, 64, 6),
    Experts("qwen3_235b", 4096, 1536, 128, 8),
    Experts("qwen3_coder_480b", 6144, 2560, 160, 8),
    Experts("qwen3_next_80b", 2048, 512, 512, 10),
    Experts("qwen3.5_397b", 4096, 1024, 512, 10),
    Experts("glm4.5_air", 4096, 1408, 128, 8),
    Experts("minimax_m2", 3072, 1536, 256, 8),
    Experts("mixtral_8x7b", 4096, 14336, 8, 2),
    Experts("llama4_scout", 5120, 8192, 16, 1),
    Experts("olmoe_7b", 2048, 1024, 64, 8),
    Experts("dbrx", 6144, 10752, 16, 4),
    Experts("kimi_k2", 7168, 2048, 384, 8, held_out=True),
    Experts("qwen3_30b", 2048, 768, 128, 8, held_out=True),
    Experts("glm4.5", 5120, 1536, 160, 8, held_out=True),
    Experts("mixtral_8x22b", 6144, 16384, 8, 2, held_out=True),
    Experts("hunyuan_a13b", 4096, 3072, 64, 8, held_out=True),
)

DENSE = (
    Dense("llama3.2_3b", 3072, 8192, 5120, 3072),
    Dense("llama3.1_8b", 4096, 14336, 6144, 4096),
    Dense("llama3.1_70b", 8192, 28672, 10240, 8192),
    Dense("llama3.1_405b", 16384, 53248, 18432, 16384),
    Dense("llama2_7b", 4096, 11008, 12288, 4096),
    Dense("qwen3_4b", 2560, 9728, 6144, 4096),
    Dense("qwen3_32b", 5120, 25600, 10240, 8192),
    Dense("qwen2.5_7b", 3584, 18944, 4608, 3584),
    Dense("mistral_small_24b", 5120, 32768, 6144, 4096),
    Dense("qwen3_14b", 5120, 17408, 7168, 5120, held_out=True),
    Dense("gemma3_27b", 5376, 21504, 8192, 4096, held_out=True),
    Dense("gemma2_9b", 3584, 14336, 8192, 4096, held_out=True),
    Dense("mistral_large_2", 12288, 28672, 14336, 12288, held_out=True),
)

VOCABULARIES = (
    Size("llama2", 32000),
    Size("olmoe", 50304),
    Size("yi", 64000),
    Size("phi4", 100352),
    Size("deepseek_v3", 129280),
    Size("qwen3", 151936),
    Size("kimi_k2", 163840),
    Size("gpt_oss", 201088),
    Size("qwen3.5", 248320),
    Size("gemma3", 262208),
    Size("starcoder2", 49152, held_out=True),
    Size("deepseek_v2", 102400, held_out=True),
    Size("llama3", 128256, held_out=True),
    Size("glm4.5", 151552, held_out=True),
    Size("llama4", 202048, held_out=True),
    Size("gemma2", 256000, held_out=True),
)

HIDDEN = (
    Size("qwen3_30b", 2048),
    Size("gpt_oss", 2880),
    Size("llama3.1_8b", 4096),
    Size("qwen3_32b", 5120),
    Size("deepseek_v3", 7168),
    Size("llama3.1_70b", 8192),
    Size("llama3.1_405b", 16384),
    Size("minimax_m2", 3072, held_out=True),
    Size("gemma3_27b", 5376, held_out=True),
    Size("qwen3_coder_480b", 6144, held_out=True),
    Size("mistral_large_2", 12288, held_out=True),
)
