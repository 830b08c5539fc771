"""Explain a pretrained ResNet-18's prediction for one photo, and draw the map."""

import argparse
import time
from pathlib import Path

import matplotlib.pyplot as plt
import skimage.data
import timm
from explain_folder import read_photo
from timm.data import ImageNetInfo
from torch import nn
from torchvision import transforms

from captum_mip import MaximalInvariantPerturbation, patch_mask

MODEL = "resnet18.a1_in1k"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("image", nargs="?", help="a photo; scikit-image's cat by default")
parser.add_argument("--output", default="demo.png")
args = parser.parse_args()

try:
    photo = read_photo(args.image or Path(skimage.data.data_dir) / "chelsea.png", 224)
except OSError as error:
    raise SystemExit(f"Could not read the photo: {error}") from error
try:
    network = timm.create_model(MODEL, pretrained=True)
except Exception as error:
    raise SystemExit(f"Could not download timm/{MODEL} from huggingface.co: {error}") from error

config = network.pretrained_cfg
model = nn.Sequential(transforms.Normalize(config["mean"], config["std"]), network).eval()
x = transforms.ToTensor()(photo)[None]

start = time.perf_counter()
attributions = MaximalInvariantPerturbation(model).attribute(x, feature_mask=patch_mask(x))
seconds = time.perf_counter() - start

target = int(model(x).argmax())
label = ImageNetInfo().index_to_description(target).split(",")[0]
print(f"Predicted class: {label} ({target})")
print(f"Time:            {seconds:.2f} s")

scores = attributions[0, 0]
kept = scores >= scores.quantile(0.75)
figure, axes = plt.subplots(1, 3, figsize=(9.6, 3.3), layout="constrained")
axes[0].imshow(photo)
figure.colorbar(axes[1].imshow(scores, cmap="viridis"), shrink=0.85)
axes[2].imshow(x[0].where(kept, 0.5).permute(1, 2, 0))
for ax, title in zip(axes, (label, "Score: must stay", "The highest quarter"), strict=True):
    ax.set_title(title)
    ax.set_axis_off()
figure.savefig(args.output, dpi=80)
print(f"Picture:         {args.output}")
