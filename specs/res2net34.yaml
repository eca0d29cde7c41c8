description: ResNet-34 with the second 3x3 of each block split as in Res2Net.
source: "Gao et al. 2019, Res2Net: A New Multi-scale Backbone Architecture (arXiv:1904.01169)"
extends: res2net18
params: {depths: [3, 4, 6, 3]}
