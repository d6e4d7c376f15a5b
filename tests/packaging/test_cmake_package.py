import json
import os
import shutil
from pathlib import Path

CONSUMER = Path(__file__).parent / "consumer"
# Only to save time.
UNITY = ["-DCMAKE_UNITY_BUILD=ON", "-DCMAKE_UNITY_BUILD_BATCH_SIZE=0"]


def build_consumer(shop, how, *options):
    folder = shop.folder / ("of_package" if how == "package" else "of_source")
    shop.run("cmake", "-S", CONSUMER, "-B", folder, "-GNinja", f"-DHOW={how}", *UNITY, *options)
    shop.run("cmake", "--build", folder, "--parallel", str(os.cpu_count()))
    assert shop.run(folder / "from_cxx11").strip() == shop.version
    return folder


def check_installation(shop, prefix):
    moved = prefix.rename(shop.folder / "moved")
    assert (moved / "share/ingot/NOTICE").is_file()
    for file in (moved / "bin/ingot", *moved.glob("lib*/libingot.so")):
        assert not shop.libraries_needed_by(file) & {"cuda", "cudart", "nvrtc", "cupti"}
        assert "PATH" not in shop.run("readelf", "-d", file)
    folder = build_consumer(shop, "package", f"-DCMAKE_PREFIX_PATH={moved}")
    assert shop.run(folder / "from_cxx", INGOT_CACHE_DIR=folder / "cache", INGOT_NO_COMPILE=1) == "cached\n"
    assert shop.run(folder / "from_cxx") == "compiled\n"
    explain = ["routes", "explain", "--json", "--op", "grouped_fp8_gemm", "m=8192", "n=512", "k=512", "groups=1"]
    assert json.loads(shop.run(moved / "bin/ingot", *explain))["target"] == "sm_90a"


def test_find_package_takes_an_installation_wherever_it_is_moved(shop):
    shop.run("cmake", "--install", shop.build, "--prefix", shop.folder / "prefix")
    check_installation(shop, shop.folder / "prefix")


def test_fetch_content_builds_the_library_alone_and_add_subdirectory_installs_what_outlives_the_checkout(shop):
    """One test, so that the library is compiled once."""
    repository = shop.repository()
    folder = build_consumer(shop, "fetch", f"-DFROM={repository.as_uri()}", "-DINGOT_BUILD_CLI=OFF")
    assert shop.run(folder / "from_cxx", INGOT_CACHE_DIR=shop.folder / "first_cache") == "compiled\n"
    assert not (folder / "cache").exists()
    shutil.rmtree(repository)

    build_consumer(shop, "subdirectory", f"-DFROM={folder}/_deps/ingot-src", "-UINGOT_BUILD_CLI")
    assert shop.run(folder / "from_cxx", INGOT_CACHE_DIR=folder / "cache") == "cached\n"
    assert not (folder / "_deps/ingot-build/tests").exists()
    shop.run("cmake", "--install", folder, "--prefix", shop.folder / "prefix")
    shutil.rmtree(folder)
    check_installation(shop, shop.folder / "prefix")
