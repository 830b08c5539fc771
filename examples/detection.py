"""``keep`` functions for one detection: it keeps its class, and its box keeps an overlap.

Copy the one for your detector's output.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import box_convert, box_iou

Keep = Callable[[Any, Any], Tensor]


def keep_query(query: int, overlap: float = 0.5) -> Keep:
    """For DETR's ``logits`` and ``pred_boxes``: the detection that ``query`` makes at the input.

    Another query may take it over, so the best one counts.
    """

    def keep(output: Any, original: Any) -> Tensor:
        margins = []
        for logits, boxes, first_logits, first_boxes in zip(
            output.logits, output.pred_boxes, original.logits, original.pred_boxes, strict=True
        ):
            label = first_logits[query].argmax()
            lead = logits[:, label] - logits.index_fill(1, label, -torch.inf).amax(dim=1)
            corners = (box_convert(b, "cxcywh", "xyxy") for b in (boxes, first_boxes[query, None]))
            # A tenth of overlap weighs as much as one logit.
            both = torch.stack([lead, 10 * (box_iou(*corners)[:, 0] - overlap)], dim=1)
            margins.append(both[both.amin(dim=1).argmax()])
        return torch.stack(margins)

    return keep


def keep_detection(index: int = 0, score: float = 0.5, overlap: float = 0.5) -> Keep:
    """For torchvision's list of dicts: the input's detection ``index``, counted from the surest.

    Build the detector with a score threshold near zero, so that a fading detection is still
    listed and has a gradient.
    """

    def keep(output: list[dict[str, Tensor]], original: list[dict[str, Tensor]]) -> Tensor:
        margins = []
        for found, first in zip(output, original, strict=True):
            overlaps = box_iou(found["boxes"], first["boxes"][index, None])[:, 0]
            both = torch.stack([found["scores"] - score, overlaps - overlap], dim=1)
            both = both[found["labels"] == first["labels"][index]]
            # With none of its class left, it has lost all of both.
            lost = both.sum(dim=0) - both.new_tensor([score, overlap])
            margins.append(both[both.amin(dim=1).argmax()] if len(both) else lost)
        return torch.stack(margins)

    return keep
