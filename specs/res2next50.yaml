description: Res2NeXt-50 (8c x 4w x 4s), Res2Net-50 with grouped 3x3s.
source: "Gao et al. 2019, Res2Net: A New Multi-scale Backbone Architecture (arXiv:1904.01169)"
extends: res2net50
params: {cardinality: 8, base_width: 4}
