# An Ultralytics model: torchvision's ImageNet ResNet-18 under a small top-down neck.
nc: 1
backbone:
  - [-1, 1, TorchVision, [512, resnet18, DEFAULT, True, 2, True]]
  - [0, 1, Index, [128, 6]]
  - [0, 1, Index, [256, 7]]
  - [0, 1, Index, [512, 8]]
head:
  - [3, 1, SPPF, [256, 5]]
  - [-1, 1, nn.Upsample, [None, 2, nearest]]
  - [[-1, 2], 1, Concat, [1]]
  - [-1, 1, C2f, [128]]
  - [-1, 1, nn.Upsample, [None, 2, nearest]]
  - [[-1, 1], 1, Concat, [1]]
  - [-1, 1, C2f, [64]]
  - [[10, 7, 4], 1, Detect, [nc]]
