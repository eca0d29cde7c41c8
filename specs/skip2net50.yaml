description: Skip2Net-50, Res2Net-50 with one more skip connection in each slice.
source: Huang Yingcong and Meng Fanyang, Skip2Net
extends: [res2net50, skip2net]
