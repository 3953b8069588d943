"""Small networks of each family."""

import torch
import torch.nn.functional as F
from torch import nn


def ready(model):
    """Put a model in eval mode, with batch norms that are not the identity."""
    for module in model.modules():
        if getattr(module, "running_var", None) is not None:
            for value in (module.running_var, module.running_mean, *module.parameters()):
                nn.init.uniform_(value, 0.5, 1.5)
    return model.eval()


class Lambda(nn.Module):
    """`function(self, x)` over the given children."""

    def __init__(self, function, **children):
        super().__init__()
        self.function = function
        for name, child in children.items():
            setattr(self, name, child)

    def forward(self, x):
        return self.function(self, x)


class Depthwise(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.Hardswish())
        self.block = nn.Sequential(
            *(nn.Conv2d(16, 64, 1, bias=False), nn.BatchNorm2d(64), nn.ReLU6(inplace=True)),
            *(nn.Conv2d(64, 64, 5, padding=2, groups=64), nn.BatchNorm2d(64), nn.SiLU()),
        )
        self.gate, self.project = nn.Conv2d(64, 64, 1), nn.Conv2d(64, 16, 1)
        self.head = nn.Sequential(nn.Dropout(), nn.Linear(16, 10))

    def forward(self, x):
        x = self.stem(x)
        y = self.block(x)
        y = x + self.project(y * torch.sigmoid(self.gate(y.mean((2, 3), keepdim=True))))
        return self.head(F.adaptive_avg_pool2d(y, 1).view(x.size(0), -1))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(3, 16, 3, padding="same", padding_mode="reflect"), nn.LeakyReLU(0.2))
        self.down = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(16, 32, 3, padding=1), nn.GroupNorm(4, 32), nn.GELU())
        self.up = nn.Sequential(nn.ConvTranspose2d(32, 16, 2, 2, groups=2), nn.BatchNorm2d(16), nn.ELU())
        self.last = nn.Conv2d(32, 2, 1)

    def forward(self, x):
        skip = self.first(x)
        return {"mask": self.last(torch.cat([self.up(self.down(skip)), skip], 1)), "features": [skip]}


def video():
    return nn.Sequential(
        *(nn.Conv3d(3, 16, 3, padding=1), nn.BatchNorm3d(16), nn.ReLU(), nn.AvgPool3d(2)),
        *(nn.Conv3d(16, 32, (3, 1, 1)), nn.Tanh(), nn.ConvTranspose3d(32, 4, 2, 2)),
    )


def audio():
    return nn.Sequential(
        *(nn.Conv1d(1, 32, 9, 4), nn.BatchNorm1d(32), nn.GELU("tanh")),
        *(nn.Conv1d(32, 32, 3, padding=4, dilation=4, groups=32, padding_mode="circular"), nn.PReLU(32)),
        *(nn.Conv1d(32, 32, 4, padding="same"), nn.Mish(), nn.ConvTranspose1d(32, 1, 8, 4, 2)),
    )


NETS = {
    "depthwise": (Depthwise, (2, 3, 32, 32)),
    "unet": (UNet, (1, 3, 32, 32)),
    "video": (video, (1, 3, 8, 12, 12)),
    "audio": (audio, (2, 1, 400)),
}
