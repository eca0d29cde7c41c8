description: Res2Net-50 for CIFAR-10, with a 3x3 stem and no pool.
source: "Gao et al. 2019, Res2Net: A New Multi-scale Backbone Architecture (arXiv:1904.01169)"
extends: [res2net50, cifar]
