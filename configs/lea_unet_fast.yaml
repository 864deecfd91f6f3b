name: lea_unet_fast
description: "The default: a narrow LEA U-Net, the fastest of the three"
styles: {fine: HRF, medium: CHASE_DB1, bold: FIVES}
default_style: medium
network:
  architecture: lea_unet
  widths: [16, 32, 64, 128]
  unshuffle: 2
preprocessing:
  diameter: 768
  channels:
    - [grey, stretch, clahe: {clip: 2, tiles: 8}, gamma: {gamma: 1.2}]
    - [green, local_contrast]
training:
  steps: 24000
  epochs: 12
  batch_size: 8
  patch_size: 128
  optimizer: muon
  learning_rate: 0.004
  weight_decay: 0.03
  schedule: cosine
  ema_decay: 0.998
  loss: {dice: 0.5, centre_line: 0.15, style_mixing: {fine: 0.5, bold: 0.04}}
  augmentation: {flip: true, rotate: true, scale: [0.7, 1.35], degradation_prob: 0.7}
  dataset_weights: {CHASE_DB1: 1, HRF: 1, FIVES: 2, IDRiD: 0.2}
  cache_size: 48
  cache_refresh_interval: 10
