description: Gives a YOLO any bundled CNN as its backbone, chosen by `--set backbone=NAME`.
params: {backbone: mobilenet_v2}

edits:
  - {replace: backbone, with: {network: {extends: $backbone, until: "@32"}}}
