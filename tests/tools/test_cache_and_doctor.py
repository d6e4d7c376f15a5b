import os
import random
import shutil
import time

import pytest
from hopper import PROGRAMS


def findings(report, status):
    return " ".join(check["detail"] for check in report["checks"] if check["status"] == status)


def test_ls_shows_each_entry_of_each_root(warm, complete_cache):
    report = warm.json("cache", "ls", "--readonly-cache-dir", complete_cache)
    assert [entry["writable"] for entry in report["entries"]] == [True] * PROGRAMS + [False] * PROGRAMS
    assert report["bytes"] == 2 * sum(path.stat().st_size for path in warm.entries())
    assert "few_rows_n64" in warm("cache", "ls").stdout


def test_verify_finds_damage_and_prewarm_repairs_it(warm):
    assert warm.json("cache", "verify")["damaged"] == []
    victim = warm.entries()[0]
    sound = victim.read_bytes()
    victim.write_bytes(sound[:-1])
    report = warm.json("cache", "verify", status=1)
    assert ([entry["path"] for entry in report["damaged"]], len(report["entries"])) == ([str(victim)], PROGRAMS - 1)
    assert "1 damaged" in findings(warm.json("doctor"), "note")
    assert warm("prewarm", "--arch", "sm_90").stderr.count("damaged") == 1
    assert victim.read_bytes() == sound


def test_no_entry_of_the_catalogue_passes_once_it_is_cut_or_has_a_bit_flipped(warm):
    draw = random.Random(1)
    for index, entry in enumerate(warm.entries()):
        data = bytearray(entry.read_bytes())
        place = draw.randrange(len(data))
        data[place] ^= 1 << draw.randrange(8)
        entry.write_bytes(data if index % 2 else data[:place])
    assert len(warm.json("cache", "verify", status=1)["damaged"]) == PROGRAMS
    assert warm.json("prewarm", "--arch", "sm_90", "--check", status=1)["failed"] == PROGRAMS


def test_what_any_user_can_write_is_passed_over_unless_allowed(warm):
    warm.cache.chmod(0o777)
    cause = f"any user can write {warm.cache};"
    assert cause in findings(warm.json("doctor", status=1), "error")
    for command in (("prewarm", "--arch", "sm_90", "--check"), ("cache", "verify"), ("cache", "prune", "--all")):
        assert cause in warm(*command, status=1).stderr
        warm(*command, "--allow-world-writable-cache")
    warm("cache", "ls", INGOT_ALLOW_WORLD_WRITABLE_CACHE=1)


def test_every_command_finds_the_private_folder_of_an_open_volume(ingot):
    ingot.cache.mkdir()
    ingot.cache.chmod(0o777)
    compiled = ingot.json("prewarm", "--arch", "sm_90", "--op", "moe_routing")["compiled"]
    assert ingot.json("prewarm", "--arch", "sm_90", "--op", "moe_routing", "--check")["cached"] == compiled > 0
    assert len(ingot.json("cache", "verify")["entries"]) == compiled
    assert f"ingot-user-{os.geteuid()}" in findings(ingot.json("doctor"), "note")
    assert ingot.json("cache", "prune", "--all")["removed"] == compiled


def test_a_root_that_cannot_be_read_does_not_pass_for_an_empty_one(ingot):
    # No user, even root, gets through a loop of links.
    (ingot.home / "loop").symlink_to("loop")
    for root, cause in (("loop", "Too many levels of symbolic links"), ("mistyped", "mistyped does not exist")):
        for command in (("cache", "verify"), ("prewarm", "--arch", "sm_90", "--op", "moe_routing", "--check")):
            assert cause in ingot(*command, "--readonly-cache-dir", root, "--json", status=1).stdout
        ingot("doctor", "--readonly-cache-dir", root, status=1)
    assert "Too many levels" in ingot("cache", "prune", "--cache-dir", "loop", status=1).stderr


def test_prune_bounds_the_writable_root_alone(warm, complete_cache):
    def prune(*args):
        return warm.json("cache", "prune", *args, INGOT_READONLY_CACHE_DIRS=complete_cache)

    assert prune()["removed"] == 0
    oldest = warm.entries()[2]
    os.utime(oldest, (time.time() - 3 * 86400,) * 2)
    assert prune("--older-than", "4d")["removed"] == 0
    assert prune("--older-than", "48h")["removed"] == 1
    assert not oldest.exists()
    # Which entry is the newest would otherwise depend on the order in which they were compiled.
    newest, *others = sorted(warm.entries(), key=lambda each: each.stat().st_size)
    for each in others:
        os.utime(each, (time.time() - 3600,) * 2)
    os.utime(newest)
    limit = -(-newest.stat().st_size // 1024)
    assert 0 < prune("--max-size", f"{limit} KiB")["bytes"] <= limit * 1024
    assert warm.entries() == [newest]
    assert prune("--all")["entries"] == []
    assert len(list(complete_cache.glob("v1/*/*.bin"))) == PROGRAMS


@pytest.mark.parametrize("args", [("--max-size", "lots"), ("--max-size", "-1"), ("--older-than", "30")])
def test_prune_refuses_an_unclear_limit_and_removes_nothing(warm, args):
    assert args[0] in warm("cache", "prune", *args, status=2).stderr
    assert len(warm.entries()) == PROGRAMS


def test_the_root_comes_from_the_flag_then_the_environment_then_xdg(ingot):
    def roots(*args, **env):
        return ingot.json("cache", "ls", *args, **env)["roots"]

    assert roots("--cache-dir", "mine") == [str(ingot.home / "mine")]
    assert roots(XDG_CACHE_HOME="/xdg") == [str(ingot.cache)]
    assert roots(INGOT_CACHE_DIR=None, XDG_CACHE_HOME="/xdg") == ["/xdg/ingot"]
    assert roots(INGOT_CACHE_DIR=None, XDG_CACHE_HOME="relative") == [str(ingot.home / ".cache/ingot")]
    assert roots(INGOT_CACHE_DIR=None, HOME=None, INGOT_READONLY_CACHE_DIRS="/a:/b") == ["/a", "/b"]


def test_doctor_accepts_a_build_host(ingot):
    report = ingot.json("doctor")
    assert report["ok"]
    assert "no NVIDIA driver" in findings(report, "note")
    assert "libnvrtc" in findings(report, "ok")


def test_doctor_needs_nvrtc_only_while_the_cache_is_incomplete(warm, fake_gpu):
    server = {"INGOT_NVRTC": "/absent.so", **fake_gpu("9.0")}
    assert f"{PROGRAMS} of {PROGRAMS} programs cached" in findings(warm.json("doctor", **server), "ok")
    shutil.rmtree(warm.cache)
    assert "/absent.so" in findings(warm.json("doctor", status=1, **server), "error")


def test_code_that_is_too_new_for_the_driver_does_not_count_as_cached(warm, fake_gpu):
    if not warm.json("cache", "ls")["entries"][0]["compiler"].startswith("13."):
        pytest.skip("no supported driver is too old for the usual NVRTC")
    old_driver = {"INGOT_FAKE_CUDA": 12080, **fake_gpu("9.0")}
    assert "needs a driver for CUDA 13.0" in findings(warm.json("doctor", status=1, **old_driver), "error")
    assert warm.json("prewarm", "--check", status=1, **old_driver)["failed"] == PROGRAMS
    assert "this one supports 12.8" in warm("prewarm", status=1, **old_driver).stderr


def test_a_root_that_is_missing_or_no_folder_is_pointed_out(ingot):
    assert "does not exist" in ingot("cache", "verify").stderr
    for command in ("ls", "verify", "prune"):
        assert "not a folder" in ingot("cache", command, "--cache-dir", ingot.write("a-file", ""), status=2).stderr


def test_doctor_reports_every_fault_at_once(ingot, fake_gpu):
    table = ingot.table("table.json", {"id": "mine", "use": ["nope"]})
    args = ("doctor", "--cache-dir", ingot.write("a-file", ""), "--readonly-cache-dir", "/absent")
    errors = findings(ingot.json(*args, status=1, INGOT_ROUTES=table, **fake_gpu("8.9")), "error")
    for part in ("unknown program 'nope'", "Imagined GPU is sm_89", "cannot be written", "/absent is given"):
        assert part in errors
