"""What PyTorch, Keras and Caffe call our ops and fields, so that an error can suggest our name."""

import re

from archspec.ops import OPS

_OP_NAMES = {
    "conv": "convolution depthwiseconv",
    "conv_transpose": "deconv deconvolution transposedconv",
    "linear": "dense fc fullyconnected innerproduct",
    "max_pool": "maxpooling pool pooling",
    "avg_pool": "averagepooling averagepool avgpooling meanpool",
    "global_avg_pool": "globalaveragepooling globalaveragepool gap",
    "global_max_pool": "globalmaxpooling",
    "batch_norm": "batchnormalization bn",
    "layer_norm": "layernormalization ln",
    "group_norm": "groupnormalization gn",
    "lrn": "localresponsenorm localresponsenormalization",
    "silu": "swish",
    "drop_path": "stochasticdepth",
    "identity": "none null false noop skip",
    "reshape": "view unflatten",
    "pad": "zeropad zeropadding reflectionpad replicationpad constantpad",
    "upsample": "upsampling interpolate resize",
    "scale": "rescaling",
    "concat": "concatenate cat",
    "add": "sum residual",
    "multiply": "mul",
    "layers": "sequential",
    "separable_conv": "separableconv",
    "se": "squeezeexcitation squeezeexcite",
    "formula": "lambda einsum matmul subtract divide",
    "rearrange": "permute transpose",
    "crop": "centercrop cropping",
    "attention": "scaleddotproductattention sdpa",
    "self_attention": "multiheadattention selfattention mha mhsa",
    "transformer": "transformerencoderlayer",
    "feed_forward": "mlp ffn feedforward",
    "rnn": "simplernn",
    "grid_sample": "gridsampler",
    "spectrogram": "melspectrogram stft",
    "deform_conv": "deformconv deformableconv dcn",
    "rotary_positions": "rope rotary rotaryembedding",
    "sinusoidal_positions": "positionalencoding",
    "coord_conv": "coordconv",
    "spatial_transformer": "stn",
    "pixel_shuffle": "pixelshuffle depthtospace subpixel",
    "pixel_unshuffle": "pixelunshuffle spacetodepth",
}
_OP_ALIASES = {key.replace("_", ""): key for key in OPS} | {
    alias: key for key, aliases in _OP_NAMES.items() for alias in aliases.split()
}

# Other libraries' layers that are a line here.
_SPELLED_OUT = {
    **{name: f"formula: {name}(x)" for name in ("exp", "log", "sqrt", "sin", "cos", "softplus")},
    **dict.fromkeys(("clamp", "hardtanh"), "formula: clamp(x, -1, 1)"),
    "glu": "formula: x[:$channels // 2] * sigmoid(x[$channels // 2:])",
    "rmsnorm": "formula: x / sqrt(mean(x ** 2, channels) + 1e-6)",
    "instancenorm": "group_norm: {groups: $channels, affine: false}",
}

_FIELD_NAMES = {
    "out": "filters units out_channels out_features num_output channels features num_classes hidden_size embedding_dim",
    "kernel": "kernel_size pool_size ksize size k",
    "stride": "strides",
    "padding": "pad padding_idx",
    "dilation": "dilation_rate",
    "groups": "num_groups group",
    "bias": "use_bias",
    "init": "kernel_initializer gamma_initializer",
    "bias_init": "bias_initializer",
    "eps": "epsilon",
    "p": "rate prob drop_prob dropout_ratio",
    "negative_slope": "alpha slope",
    "size": "output_size local_size n_fft win_length",
    "scale": "scale_factor factor",
    "mode": "interpolation",
    "shape": "target_shape",
    "amount": "padding pad",
    "dim": "axis",
    "stop": "end",
    "by": "scale factor",
    "shift": "offset",
    "act": "activation",
    "heads": "num_heads nhead n_heads",
    "expansion": "mlp_ratio",
    "over": "dim dims axis axes",
    "count": "num_embeddings vocab_size input_dim",
    "hop": "hop_length",
    "mels": "n_mels",
    "rate": "sample_rate",
    "causal": "is_causal",
    "dropout": "dropout_p attn_drop",
}
FIELD_ALIASES = {field: frozenset(aliases.split()) for field, aliases in _FIELD_NAMES.items()}

# Other libraries' fields that have no counterpart, with the reason.
NEEDLESS_FIELDS = {
    **dict.fromkeys(
        (
            "in",
            "in_channels",
            "in_features",
            "num_features",
            "num_channels",
            "input_size",
            "normalized_shape",
            "input_shape",
        ),
        "input sizes are inferred: leave it out",
    ),
    "padding_mode": "only `conv` has it: set it in `defaults`, or put `pad: {amount: 1, mode: reflect}` first",
    **dict.fromkeys(("depth", "num_layers"), "put `repeat: N` beside it"),
    "batch_first": "leave it out: a sample is channels x steps",
    "return_sequences": "it gives every step, unless `last: true`",
    "inplace": "leave it out: `optimize` works in place wherever that is safe",
    "activation": "an activation is a layer of its own, after this one",
    "act": "an activation is a layer of its own, after this one; `conv_bn` has an `act`",
}


def our_op(word: str) -> str | None:
    """Our key or layer for another library's op, such as `nn.Conv2d` or `MaxPooling2D`."""
    name = re.sub(r"^.*\.|[123]d|_", "", word.lower()[-60:])
    return _OP_ALIASES.get(name) or _SPELLED_OUT.get(name)
