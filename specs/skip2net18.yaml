description: Skip2Net-18, Res2Net-18 with one more skip connection in each slice.
source: Huang Yingcong and Meng Fanyang, Skip2Net
extends: [res2net18, skip2net]
