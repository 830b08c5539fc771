"""The scripts and the README's code, on a pretrained model from the Hugging Face hub."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import skimage.data
import torch
from PIL import Image

from tests.helpers import assert_same_map

ROOT = Path(__file__).parent.parent
SCRIPT = str(ROOT / "examples" / "explain_folder.py")
TWO_PROCESSES = [
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc-per-node=2",
]


def run(*arguments, **options):
    return subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, **options
    )


def load(folder):
    return {
        path.relative_to(folder): torch.load(path, weights_only=True)
        for path in folder.rglob("*.pt")
    }


def test_two_processes_finish_what_a_killed_one_left(tmp_path, monkeypatch):
    # As torchrun sets it: another number of threads rounds differently, which flips ReLUs.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    photos, alone, shared = (tmp_path / name for name in ("photos", "alone", "shared"))
    (photos / "more").mkdir(parents=True)
    cat = Image.fromarray(skimage.data.chelsea())
    for index, name in enumerate(["a.jpg", "a.png", "b.JPG", "c.png", "more/a.png", "more/é.png"]):
        cat.rotate(20 * index).convert("L" if index == 3 else "RGB").save(photos / name)
    Image.fromarray(skimage.data.camera().astype("uint16") * 257).save(photos / "deep.png")
    Image.fromarray(skimage.data.camera().astype("float32") / 255).save(photos / "real.tif")
    (photos / "broken.jpg").write_text("not a photo")
    options = ["--side=64", "--batch-size=1"]

    report = run(SCRIPT, photos, alone, *options, check=True).stdout
    assert all(f"Skipped {name}" in report for name in ("broken.jpg", "deep.png", "real.tif"))
    with subprocess.Popen([sys.executable, SCRIPT, photos, shared, *options]) as process:
        while process.poll() is None and not (shared / "a.jpg.pt").exists():
            time.sleep(0.01)
        process.kill()
    finished = {path: path.stat().st_mtime_ns for path in shared.rglob("*.pt")}
    assert 0 < len(finished) < 6
    run(*TWO_PROCESSES, SCRIPT, photos, shared, *options, check=True)

    expected, found = load(alone), load(shared)
    assert len(expected) == 6 and found.keys() == expected.keys()
    assert finished == {path: path.stat().st_mtime_ns for path in finished}
    for name, result in expected.items():
        assert found[name]["target"] == result["target"]
        assert_same_map(found[name]["attributions"], result["attributions"])


def test_the_demo_says_what_it_could_not_download(tmp_path):
    offline = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    result = run(ROOT / "examples" / "demo.py", env=offline, cwd=tmp_path)
    assert result.returncode == 1 and "Could not download timm/resnet18" in result.stderr


def test_the_readmes_code_runs():
    names = {}
    readme = (ROOT / "README.md").read_text()
    for code in re.findall(r"```python\n(.*?)```", readme, re.DOTALL):
        exec(code, names)
    assert names["scores"].shape == names["x"].shape and names["scores"].std() > 0
    shown = re.search(r"```text\n(.*?)\n```", readme, re.DOTALL)[1].splitlines()
    assert str(names["ranges"][0]).splitlines()[0] == shown[0]
