"""Explain every photo in a folder, on one process or many.

    python examples/explain_folder.py PHOTOS RESULTS
    torchrun --standalone --nproc-per-node 2 examples/explain_folder.py PHOTOS RESULTS

PHOTOS/a/b.jpg gives RESULTS/a/b.jpg.pt, a dict of plain tensors. A result appears whole
or not at all, so after an interruption the same command does just what is missing. On
several machines, both folders must be shared.
"""

import argparse
import os
from pathlib import Path

import timm
import torch
from PIL import Image, ImageOps
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from tqdm import tqdm

from captum_mip import MaximalInvariantPerturbation, patch_mask


def read_photo(path: Path | str, side: int) -> Image.Image:
    photo = ImageOps.exif_transpose(Image.open(path))
    if photo.mode.startswith(("I", "F")):  # Converting these would clip them to a blank.
        raise OSError(f"its pixels are not of 8 bits (mode {photo.mode}); convert it first")
    return ImageOps.fit(photo.convert("RGB"), (side, side))


class Photos(Dataset):
    """Gives (name, image), or (name, the reason why it cannot be read)."""

    def __init__(self, folder: Path, names: list[Path], side: int) -> None:
        self.folder, self.names, self.side = folder, names, side

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> tuple[Path, torch.Tensor | str]:
        name = self.names[index]
        try:
            photo = read_photo(self.folder / name, self.side)
        except Exception as error:
            return name, str(error)
        return name, transforms.ToTensor()(photo)


def load_model(name: str) -> torch.nn.Module:
    """A model for images in [0, 1]. Replace this with your own."""
    network = timm.create_model(name, pretrained=True)
    config = network.pretrained_cfg
    return torch.nn.Sequential(transforms.Normalize(config["mean"], config["std"]), network).eval()


def save(tensors: dict[str, torch.Tensor], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".part").open("wb") as file:
        # A copy, because torch.save would write the whole batch behind a view.
        torch.save({key: value.to("cpu", copy=True) for key, value in tensors.items()}, file)
        file.flush()
        os.fsync(file.fileno())
    path.with_suffix(".part").replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("photos", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--model", default="resnet18.a1_in1k", help="a timm model")
    parser.add_argument("--side", type=int, default=224)
    parser.add_argument("--batch-size", type=int, default=4)
    args = parser.parse_args()
    rank, world = int(os.getenv("RANK", "0")), int(os.getenv("WORLD_SIZE", "1"))
    n_gpus = torch.cuda.device_count()
    device = f"cuda:{int(os.getenv('LOCAL_RANK', '0')) % n_gpus}" if n_gpus else "cpu"

    suffixes = {".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".heic"}
    files = (path for path in args.photos.rglob("*") if path.suffix.lower() in suffixes)
    names = sorted(path.relative_to(args.photos) for path in files if not path.is_dir())
    if not names:
        parser.error(f"found no photos in {args.photos}")
    # Share out first: the processes start at different times, and see different results.
    names = [name for name in names[rank::world] if not (args.results / f"{name}.pt").exists()]
    loader = DataLoader(Photos(args.photos, names, args.side), args.batch_size, collate_fn=list)
    mip = MaximalInvariantPerturbation(load_model(args.model).to(device))

    for batch in tqdm(loader, f"process {rank}", unit="batch", position=rank):
        images = {name: image for name, image in batch if not isinstance(image, str)}
        for name, reason in batch:
            if name not in images:
                tqdm.write(f"Skipped {name}: {reason}")
        if not images:
            continue
        x = torch.stack(list(images.values())).to(device)
        with torch.no_grad():
            targets = mip.forward_func(x).argmax(dim=1)
        maps = mip.attribute(x, targets, patch_mask(x))
        for name, scores, target in zip(images, maps, targets, strict=True):
            save({"attributions": scores, "target": target}, args.results / f"{name}.pt")


if __name__ == "__main__":
    main()
