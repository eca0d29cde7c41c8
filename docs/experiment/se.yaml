description: Squeeze-and-excitation at the end of each block's main branch.
edits:
  - {in: bottleneck, after: expand, insert: se}
