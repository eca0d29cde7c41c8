description: ConvNeXt V2-T, with global response normalisation in place of the layer scale.
source: "Woo et al. 2023, ConvNeXt V2: Co-designing and Scaling ConvNets with Masked Autoencoders (arXiv:2301.00808)"
extends: convnext_tiny
edits:
  - {in: convnext, after: gelu, insert: grn}
  - {in: convnext, remove: layer_scale}
