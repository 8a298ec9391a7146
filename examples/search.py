"""A tiny differentiable architecture search on demo_classes, through the search loaders.

A search batch holds training and validation images. The weights learn from the first, and the
choice of operation from the second.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import catalog

WIDTH = 24


class Choice(nn.Module):
    """A weighted sum of candidate operations."""

    def __init__(self) -> None:
        super().__init__()
        convolution = nn.Sequential(
            nn.Conv2d(WIDTH, WIDTH, 3, padding=1), nn.BatchNorm2d(WIDTH), nn.ReLU()
        )
        self.options = nn.ModuleDict(
            {"conv": convolution, "pool": nn.MaxPool2d(3, 1, 1), "skip": nn.Identity()}
        )
        self.preference = nn.Parameter(torch.zeros(len(self.options)))

    def forward(self, features: Tensor) -> Tensor:
        results = torch.stack([option(features) for option in self.options.values()], dim=-1)
        return results @ self.preference.softmax(0)


def main() -> None:
    torch.manual_seed(0)
    search, _, valid = catalog.build_search_loaders("demo_classes", batch_size=(32, 256))
    classes = len(catalog.metadata("demo_classes_train").thing_classes)
    choices = [Choice(), Choice()]
    model = nn.Sequential(
        nn.Conv2d(3, WIDTH, 5, stride=2),
        nn.BatchNorm2d(WIDTH),
        nn.ReLU(),
        choices[0],
        nn.MaxPool2d(2),
        choices[1],
        nn.AdaptiveMaxPool2d(1),
        nn.Flatten(),
        nn.Linear(WIDTH, classes),
    )
    weights = [value for name, value in model.named_parameters() if "preference" not in name]
    optimizers = {  # By the prefix of the batch keys that each learns from.
        "": torch.optim.Adam(weights, lr=0.01),
        "valid_": torch.optim.Adam([choice.preference for choice in choices], lr=0.01),
    }
    for _ in range(3):
        for batch in search:
            for prefix, optimizer in optimizers.items():
                optimizer.zero_grad()
                logits = model(batch[f"{prefix}image"])
                cross_entropy(logits, batch[f"{prefix}class_id"]).backward()
                optimizer.step()

    model.eval()
    with torch.no_grad():
        hits = torch.cat([model(batch["image"]).argmax(1) == batch["class_id"] for batch in valid])
    for choice in choices:
        print("chosen:", list(choice.options)[int(choice.preference.argmax())])
    print(f"accuracy on {classes} classes: {100 * hits.float().mean():.1f}")


if __name__ == "__main__":
    main()
