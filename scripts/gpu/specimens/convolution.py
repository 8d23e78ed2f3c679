"""A KernelBench problem, which also serves as a module. cuDNN would take it in TF32."""

import torch
from torch import nn

batch_size, channels, side = 4, 64, 16


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(channels, channels, 3)
        self.activation = nn.GELU()

    def forward(self, x):
        return self.activation(self.convolution(x))


def get_inputs():
    return [torch.randn(batch_size, channels, side, side)]


def get_init_inputs():
    return []


def in_channels_last(model):
    torch.backends.cudnn.allow_tf32 = False
    return model.to(memory_format=torch.channels_last)


def with_another_activation(model):
    in_channels_last(model).activation = nn.SiLU()
