name: dau2net
description: "(DA-U)²Net at U²Net's small widths"
styles: {fine: HRF, medium: CHASE_DB1, bold: FIVES}
default_style: medium
network:
  architecture: dau2net
  # (inner, output) for six encoders, then five decoders, deepest first.
  widths: [&small [16, 64], *small, *small, *small, *small, *small,
           *small, *small, *small, *small, *small]
preprocessing:
  diameter: 768
  channels:
    - [green, stretch, clahe: {clip: 2, tiles: 8}, gamma: {gamma: 1.2}]
training:
  steps: 6000
  epochs: 6
  batch_size: 4
  patch_size: 128
  optimizer: muon
  learning_rate: 0.003
  weight_decay: 0.03
  schedule: cosine
  ema_decay: 0.99
  final_stage: {budget_fraction: 0.25, batch_size: 2, patch_size: 192}
  loss: {dice: 0.5, centre_line: 0.15, style_mixing: {fine: 0.5, bold: 0.04}, side_outputs: 0.3}
  augmentation: {flip: true, rotate: true, scale: [0.7, 1.35], degradation_prob: 0.7}
  dataset_weights: {CHASE_DB1: 1, HRF: 1, FIVES: 2, IDRiD: 0.2}
  cache_size: 48
  cache_refresh_interval: 8
