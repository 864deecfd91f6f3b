name: lea_unet
description: "LEA U-Net at the paper's widths"
network:
  architecture: lea_unet
  widths: [32, 64, 128, 256]
preprocessing:
  diameter: 768
  channels:
    - [grey, stretch, clahe: {clip: 2, tiles: 8}, gamma: {gamma: 1.2}]
    - [green, local_contrast]
training:
  steps: 9000
  epochs: 6
  batch_size: 6
  patch_size: 96
  optimizer: muon
  learning_rate: 0.002
  weight_decay: 0.03
  schedule: cosine
  ema_decay: 0.99
  final_stage: {budget_fraction: 0.25, batch_size: 3, patch_size: 144}
  loss: {dice: 0.5, centre_line: 0.15}
  augmentation: {flip: true, rotate: true, scale: [0.75, 1.5], degradation_prob: 0.8}
  cache_size: 64
  cache_refresh_interval: 6
  teacher: lea_unet_fast
  distillation_weight: 0.7
