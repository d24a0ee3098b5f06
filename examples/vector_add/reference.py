"""What the other two must agree with."""

import torch


def add(a, b, c, n):
    torch.add(a, b, out=c)
