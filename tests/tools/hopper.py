import json
from pathlib import Path

MANIFESTS = [
    json.loads(file.read_text()) for file in Path(__file__).resolve().parents[2].glob("kernels/*/manifest.json")
]
PROGRAMS_OF = {
    manifest["op"]: sum("sm_90a" in each["targets"] and "source" in each for each in manifest["programs"])
    for manifest in MANIFESTS
}
# How many programs a complete cache for sm_90 holds.
PROGRAMS = sum(PROGRAMS_OF.values())
