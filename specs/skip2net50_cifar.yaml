description: Skip2Net-50 for CIFAR-10, with a 3x3 stem and no pool.
source: Huang Yingcong and Meng Fanyang, Skip2Net
extends: [skip2net50, cifar]
