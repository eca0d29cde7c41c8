description: Dilates the last stage of a ResNet of bottleneck blocks, so that it ends at stride 16.
params: {output_stride: 16}
edits:   # torchvision leaves the stage's first block undilated; segmentation-models-pytorch does not.
  - {in: bottleneck, at: "stage[3].block[0]", change: spatial, set: {dilation: 2}}
