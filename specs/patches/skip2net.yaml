description: Makes a Res2Net a Skip2Net, with one more skip connection in each slice.
source: Huang Yingcong and Meng Fanyang, Skip2Net

# y[i] = K[i](x[i] + y[i-1]) + x[i], where K[i] is `filter`. This is our reading of the paper's text.
edits:
  - in: hierarchy
    after: filter
    insert: {name: skip, add: [identity, from: part], when: $stride == 1 and (not $last or $scale == 1)}
