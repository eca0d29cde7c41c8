description: YOLO26, a YOLO11 that needs no NMS and gives distances directly. `scale` is n, s, m, l or x.
source: Jocher and Qiu 2026, Ultralytics YOLO26 (docs.ultralytics.com/models/yolo26)
extends: yolo11n
params:
  block: {c3k2: {depth: $units, nested: true}}
edits:
  - {change: sppf, set: {shortcut: true, hidden_act: identity}}
  - {change: bottom_up5, set: {depth: 1, attend: true}}
  - {change: detect, set: {bins: 1, nms_free: true}}
