"""An ordinary training script. On a GPU, its pooling and its resizing may not repeat."""

import torch
from torch import nn
from torch.nn import functional

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
images = torch.randn(8, 3, 64, 64, device=device)
layer = nn.Conv2d(3, 3, 3, padding=1).to(device)
optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)

for step in range(3):
    small = functional.adaptive_avg_pool2d(layer(images), 24)
    restored = functional.interpolate(small, size=64, mode="bilinear")
    loss = functional.mse_loss(restored, images)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.9g}")
