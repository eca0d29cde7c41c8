description: Skip2Net-34.
source: Huang Yingcong and Meng Fanyang, Skip2Net
extends: skip2net18
params: {depths: [3, 4, 6, 3]}
