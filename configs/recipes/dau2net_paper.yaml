# (DA-U)²Net as its paper trains it, except that the split comes before the augmentation.
name: dau2net_paper
network:
  architecture: dau2net
preprocessing:
  diameter: 540  # DRIVE's own field of view
  channels:
    - [green, stretch, clahe: {clip: 2, tiles: 8}, gamma: {gamma: 1.2}]
training:
  # 640 flipped and shifted DRIVE photographs an epoch, two a step.
  steps: 32000
  epochs: 100
  batch_size: 2
  patch_size: 576  # the whole photograph
  optimizer: adam
  learning_rate: 0.001
  weight_decay: 0.0001
  schedule: constant
  loss: {dice: 1}
  augmentation: {flip: true, shift: 50}
  validation_fraction: 0.2
  cache_size: 16
  cache_refresh_interval: 1
