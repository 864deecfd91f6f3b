# LEA U-Net as its paper trains it: 48×48 patches, the unpadded enhancement module, no batch norm.
name: lea_paper
network:
  architecture: lea_unet
  widths: [32, 64, 128, 256]
  enhancement: literal
  batch_norm: false
preprocessing:
  diameter: 540  # DRIVE's own field of view
  channels:
    - [grey, clahe: {clip: 2, tiles: 8}, gamma: {gamma: 1.2}]
training:
  # The paper cuts "hundreds" of patches from each of 20 photographs. We take 480: 300 steps an epoch.
  steps: 30000
  epochs: 100
  batch_size: 32
  patch_size: 48
  optimizer: sgd
  learning_rate: 0.01
  schedule: drop  # to a tenth, after 80% of the run
  augmentation: {flip: false}
  cache_size: 64
  cache_refresh_interval: 8
