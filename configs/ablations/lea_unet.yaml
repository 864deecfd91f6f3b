# The full network of its study, at a quarter of the paper's widths.
name: lea_unet
network:
  architecture: lea_unet
  widths: [8, 16, 32, 64]
preprocessing:
  diameter: 512
  channels:
    - [grey, clahe: {clip: 2, tiles: 8}, gamma: {gamma: 1.2}]
training:
  steps: 3000
  epochs: 15
  batch_size: 4
  patch_size: 96
  optimizer: adamw
  learning_rate: 0.004
  schedule: cosine
  loss: {dice: 0.5}
  augmentation: {flip: true, rotate: true}
  cache_size: 32
  cache_refresh_interval: 16
