"""Write the architecture of a benchmark's network: networks.py NAME FILE.json"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
from keras import layers


def normalized_conv(x: Any, filters: int, size: int, stride: int) -> Any:
    x = layers.Conv2D(filters, size, stride, "same", use_bias=False)(x)
    return layers.BatchNormalization()(x)


def resnet_20() -> Any:
    """He, Zhang, Ren and Sun's network for CIFAR-10, with projections on the shortcuts."""
    images = keras.Input((32, 32, 3))
    x = layers.ReLU()(normalized_conv(images, 16, 3, 1))
    for filters in [16] * 3 + [32] * 3 + [64] * 3:
        stride = filters // x.shape[-1]
        branch = layers.ReLU()(normalized_conv(x, filters, 3, stride))
        branch = normalized_conv(branch, filters, 3, 1)
        shortcut = x if stride == 1 else normalized_conv(x, filters, 1, stride)
        x = layers.ReLU()(layers.Add()([branch, shortcut]))
    return keras.Model(images, layers.Dense(10)(layers.GlobalAveragePooling2D()(x)))


def resnet_50() -> Any:
    """Their network for ImageNet, with the strides in the 3x3 convolutions, on 160x160 pixels."""
    images = keras.Input((160, 160, 3))
    x = layers.MaxPooling2D(3, 2, "same")(layers.ReLU()(normalized_conv(images, 64, 7, 2)))
    for filters in [64] * 3 + [128] * 4 + [256] * 6 + [512] * 3:
        stride = 2 if x.shape[-1] == 2 * filters else 1
        branch = layers.ReLU()(normalized_conv(x, filters, 1, 1))
        branch = layers.ReLU()(normalized_conv(branch, filters, 3, stride))
        branch = normalized_conv(branch, 4 * filters, 1, 1)
        shortcut = x if x.shape[-1] == 4 * filters else normalized_conv(x, 4 * filters, 1, stride)
        x = layers.ReLU()(layers.Add()([branch, shortcut]))
    return keras.Model(images, layers.Dense(1000)(layers.GlobalAveragePooling2D()(x)))


def transformer(length: int, words: int, width: int, heads: int, blocks: int) -> Any:
    """A causal language model."""
    tokens = keras.Input((length,), dtype="int32")
    x = layers.Embedding(words, width)(tokens)
    for _ in range(blocks):
        y = layers.LayerNormalization()(x)
        attention = layers.MultiHeadAttention(heads, width // heads)
        x = layers.Add()([x, attention(y, y, use_causal_mask=True)])
        y = layers.Dense(4 * width, "gelu")(layers.LayerNormalization()(x))
        x = layers.Add()([x, layers.Dense(width)(y)])
    return keras.Model(tokens, layers.Dense(words)(layers.LayerNormalization()(x)))


NETWORKS: dict[str, Callable[[], Any]] = {
    "gpt": lambda: transformer(512, 50257, 768, heads=12, blocks=6),
    "long-context": lambda: transformer(4096, 256, 256, heads=4, blocks=2),
    "resnet-50": resnet_50,
    "transformer": lambda: transformer(128, 2048, 128, heads=4, blocks=2),
    "resnet-20": resnet_20,
}

if __name__ == "__main__":
    Path(sys.argv[2]).write_text(NETWORKS[sys.argv[1]]().to_json())
