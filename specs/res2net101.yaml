description: Res2Net-101 (26w x 4s).
source: "Gao et al. 2019, Res2Net: A New Multi-scale Backbone Architecture (arXiv:1904.01169)"
extends: res2net50
params: {depths: [3, 4, 23, 3]}
