description: The same, with Skip2Net's further skip connection in each slice.
extends: res2net_narrow.yaml
edits:
  - in: hierarchy
    after: filter
    insert: {name: skip, add: [identity, from: part], when: $stride == 1 and (not $last or $scale == 1)}
